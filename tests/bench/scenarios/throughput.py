"""GET and SET: 50 connections, 32-byte values, SETs with a TTL.

A client that is never idle is itself the limit. The plot is docs/images/throughput.svg.
"""

import plots
from driver import Figure

ORDER = 0
FIGURES = [Figure("ops_per_s", "operations a second", max),
           Figure("client_idle_percent", "client idle, %")]
# Keys, pipeline depth and percent of SETs.
WORKLOADS = [(1_000_000, 1, 10), (1_000_000, 16, 10), (1_000_000, 64, 10), (1_000_000, 64, 100),
             (10_000_000, 64, 10)]


def run(bench):
    rates = {}
    for full_size, depth, sets in WORKLOADS:
        keys = bench.scaled(full_size)
        if bench.wants(workload := f"{keys:,} keys, {sets}% SETs, pipeline {depth}"):
            results = bench.measure(lambda server: server.load(
                "load", keys=keys, depth=depth, sets=sets, ttl=3600, seconds=bench.options.seconds))
            bench.add(workload, FIGURES, results)
            rates[workload] = {name: figures["ops_per_s"] for name, figures in results.items()}
    if rates:
        plots.draw_rates(bench, "throughput", rates)
