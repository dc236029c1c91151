"""Values of 1 MB. The link has no checksum or segmentation offload, for any server."""

from driver import Figure

ORDER = 60
FIGURES = [Figure("ops_per_s", "values a second", max)]


def run(bench):
    for command, sets in ("GET", 0), ("SET", 100):
        for connections in 1, 8:
            workload = f"{command}, connections: {connections}"
            bench.compare(workload, FIGURES, lambda server: server.load(
                "load", value=1_000_000, keys=32, sets=sets, conns=connections,
                seconds=bench.options.seconds))
