"""Unpipelined GET and SET with no kernel at either end: 1M keys, 32-byte values, 10% SETs.

Mayfly is on memif, under dpdk_load with 256 connections. The peers cannot use memif: they are on
the veth pair with 50 connections, so this compares two different links.
"""

import json

from driver import MAYFLY, Figure
from rig import BUILD

ORDER = 1
FIGURES = [Figure("ops_per_s", "operations a second", max),
           Figure("client_idle_percent", "client idle, %")]


def run(bench):
    options = {"depth": 1, "ttl": 3600, "seconds": bench.options.seconds,
               "keys": bench.scaled(1_000_000)}

    def job(server):
        if server.name != MAYFLY:
            return server.load("load", **options)
        device = f"memif:{server.dir}/memif.sock"
        server.restart(dataplane_device=device, dataplane_address="198.18.0.1/24", bind="")
        words = [word for name, value in options.items() for word in (f"--{name}", value)]
        return json.loads(server.host.run(
            BUILD / "bench/dpdk_load", "--dataplane-device", device, "--dataplane-address",
            "198.18.0.2/24", *words, timeout=None).stdout)

    bench.compare("memif, pipeline 1", FIGURES, job)
