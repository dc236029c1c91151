"""GET and SET when that share of the packets is lost in each direction.

Clients and peers have the machine's congestion control, except where a row names the peer's.
"""

from driver import MAYFLY, Figure

ORDER = 60
FIGURES = [Figure("ops_per_s", "operations a second", max)]
SMALL = {"keys": 1000}
LARGE = {"keys": 4, "value": 1_000_000, "conns": 8}
WORKLOADS = {
    "1% loss, pipeline 1": (1, SMALL),
    "1% loss, pipeline 16": (1, {**SMALL, "depth": 16}),
    "1% loss, GET of 1 MB": (1, {**LARGE, "sets": 0}),
    "1% loss, SET of 1 MB": (1, {**LARGE, "sets": 100}),
    "1% loss, 1 MB values": (1, LARGE),
    "1% loss, 1 MB values, the peer with CUBIC": (1, LARGE),
    "5% loss, pipeline 1": (5, SMALL),
    "10% loss, pipeline 1": (10, SMALL),
}


def run(bench):
    for workload, (percent, options) in WORKLOADS.items():
        def job(server):
            if "CUBIC" in workload and server.name != MAYFLY:
                # The route goes with the address, when Mayfly next runs.
                bench.link.host.ip(f"route replace {bench.link.near_address} "
                                   f"dev {bench.link.interface} congctl cubic")
            with bench.link.loss(percent):
                return server.load("load", seconds=bench.options.seconds, **options)

        bench.compare(workload, FIGURES, job)
