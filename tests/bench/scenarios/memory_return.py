"""How much of the expired keys' share of resident memory goes back to the system after a storm."""

import storms
from driver import Figure

ORDER = 35
SETTLE_S = 10
FIGURES = [Figure("returned_percent", f"returned {SETTLE_S} s after the drain, %"),
           Figure("return_s", "from the deadline until 80% is, s", min)]


def run(bench):
    keys = bench.scaled(storms.KEYS)
    bench.compare(f"{keys:,} keys", FIGURES, storms.storm(keys=keys, settle=SETTLE_S))
    bench.compare(f"a random half of {2 * keys:,}", FIGURES,
                  storms.storm(keys=keys, live=keys, mixed=True, settle=SETTLE_S))
