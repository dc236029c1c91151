"""Other storms: five times the size, on four cores, over a minute, and of a random half.

With fewer than five CPUs, the four cores share them with each other and with the client, and their
latency is the scheduler's.
"""

import storms
from driver import MAYFLY, Figure
from rig.servers import CPUS, FOUR_CORES

ORDER = 25
OVERDUE = Figure("most_overdue", "most keys overdue at once", min)


def run(bench):
    keys, spread_s = bench.scaled(storms.KEYS), bench.scaled(60)
    cores = ",".join(map(str, CPUS[-4:])) if len(CPUS) > 4 else FOUR_CORES
    bench.compare(f"large: {5 * keys:,} keys", storms.ALL, storms.storm(keys=5 * keys),
                  names=[MAYFLY])
    bench.compare(f"cores {cores}", storms.ALL, storms.storm(keys=keys), names=[MAYFLY],
                  cores=cores)
    bench.compare(f"spread over {spread_s} s", [OVERDUE, *storms.ALL],
                  storms.storm(keys=keys, spread=spread_s))
    bench.compare(f"a random half of {2 * keys:,}", storms.ALL,
                  storms.storm(keys=keys, live=keys, mixed=True))
