"""A storm while 50 connections at pipeline 64 saturate the server, against one while it is idle."""

import storms
from driver import Figure

ORDER = 30
FIGURES = [Figure("calm_ops_per_s", "operations a second, calm", max),
           Figure("storm_ops_per_s", "operations a second, in the storm", max),
           Figure("kept_percent", "throughput kept, %"), storms.DRAIN,
           Figure("slowdown", "drain, against the idle server's")]


def run(bench):
    keys = bench.scaled(storms.KEYS)
    idle = bench.measure(storms.storm(keys=keys))
    saturated = bench.measure(storms.storm(keys=keys, saturate=True, depth=64))
    for name, figures in saturated.items():
        if idle[name]["drain_s"] < storms.LIMIT_S:
            figures["slowdown"] = figures["drain_s"] / idle[name]["drain_s"]
    bench.add(f"{keys:,} keys, idle", [storms.DRAIN], idle)
    bench.add(f"{keys:,} keys, saturated", FIGURES, saturated)
