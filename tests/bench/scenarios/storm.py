"""Keys that share one deadline, while a client sends 10,000 GETs a second for others.

The drain lasts until DBSIZE shows 99% gone. Refill growth is 1.0 if keys of another size, written
next, fit in the memory of the expired keys.
"""

import storms

ORDER = 20


def run(bench):
    keys, live = bench.scaled(storms.KEYS), bench.scaled(1_000_000)
    bench.compare(f"{keys:,} keys", storms.ALL, storms.storm(keys=keys))
    bench.compare(f"1,000 among {live:,}", [storms.DRAIN, *storms.OWN],
                  storms.storm(keys=1000, live=live))
