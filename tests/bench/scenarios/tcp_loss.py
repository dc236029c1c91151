"""GET and SET when that share of the packets is lost in each direction."""

from driver import Figure

ORDER = 60
FIGURES = [Figure("ops_per_s", "operations a second", max)]
SMALL = {"keys": 1000}
WORKLOADS = {
    "1% loss, pipeline 1": (1, SMALL),
    "1% loss, pipeline 16": (1, {**SMALL, "depth": 16}),
    "1% loss, 1 MB values": (1, {"keys": 4, "value": 1_000_000, "conns": 8}),
    "5% loss, pipeline 1": (5, SMALL),
    "10% loss, pipeline 1": (10, SMALL),
}


def run(bench):
    for workload, (percent, options) in WORKLOADS.items():
        def job(server):
            with bench.link.loss(percent):
                return server.load("load", seconds=bench.options.seconds, **options)

        bench.compare(workload, FIGURES, job)
