"""Saturating workloads that add no long-lived data, beside a million keys with TTLs."""

from driver import Figure

ORDER = 40
FIGURES = [Figure("filled_mib", "resident before, MiB"), Figure("growth_mib", "peak growth, MiB"),
           Figure("second_half_growth_mib", "of it in the second half, MiB"),
           Figure("ops_per_s", "operations a second", max)]
PATTERNS = {"lengthen": "lengthen the TTLs", "shorten": "shorten the TTLs",
            "delete": "set and delete keys of a day", "brief": "SET PX 1 on new keys"}


def run(bench):
    operations = bench.scaled(100_000_000)
    for pattern, what in PATTERNS.items():
        bench.compare(f"{what}, {operations:,} requests", FIGURES, lambda server: server.load(
            "churn", pattern=pattern, operations=operations, keys=bench.scaled(1_000_000),
            depth=64), runs=1)
