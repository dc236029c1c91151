"""GET and SET: 50 connections, 32-byte values, 10% SETs with a TTL.

A client that is never idle is itself the limit.
"""

from driver import Figure

ORDER = 0
FIGURES = [Figure("ops_per_s", "operations a second", max),
           Figure("client_idle_percent", "client idle, %")]
WORKLOADS = {
    "1M keys, pipeline 1": {"depth": 1},
    "1M keys, pipeline 16": {"depth": 16},
    "1M keys, pipeline 64": {"depth": 64},
    "SETs only, pipeline 64": {"depth": 64, "sets": 100},
    "10M keys, pipeline 64": {"depth": 64, "keys": 10_000_000},
}


def run(bench):
    for workload, options in WORKLOADS.items():
        options = {**options, "keys": bench.scaled(options.get("keys", 1_000_000))}
        bench.compare(workload, FIGURES, lambda server: server.load(
            "load", ttl=3600, seconds=bench.options.seconds, **options))
