"""memtier_benchmark, if it is on PATH: one thread, 50 connections, 10% SETs with a TTL.

One core of it is slower than any of the servers, so latency at a fixed rate says more than speed.
"""

import json
import shutil

from driver import Figure
from rig.network import HERE

ORDER = 5
SPEED = Figure("ops_per_s", "operations a second", max)
LATENCY = [Figure("p50_us", "p50, µs", min), Figure("p99_us", "p99, µs", min)]


def memtier(server, keys, *options):
    result = server.dir / "memtier.json"
    HERE.run("memtier_benchmark", "--server", server.address, "--port", server.port, "--threads=1",
             "--clients=50", "--data-size=32", "--expiry-range=3600-3600", "--key-maximum", keys,
             "--distinct-client-seed", "--json-out-file", result, *options, timeout=3600)
    totals = json.loads(result.read_text())["ALL STATS"]["Totals"]
    return {"ops_per_s": totals["Ops/sec"],
            **{f"{name}_us": totals["Percentile Latencies"][f"{name}.00"] * 1000
               for name in ("p50", "p99")}}


def run(bench):
    if not shutil.which("memtier_benchmark"):
        print("Not run: memtier_benchmark is not on PATH.")
        return
    keys = bench.scaled(1_000_000)

    def job(*options):
        def fill_and_load(server):
            memtier(server, keys, "--ratio=1:0", "--key-pattern=P:P", "--requests=allkeys",
                    "--pipeline=64")
            return memtier(server, keys, "--ratio=1:9", "--test-time", bench.options.seconds,
                           *options)
        return fill_and_load

    bench.compare("pipeline 1", [SPEED], job("--pipeline=1"))
    bench.compare("pipeline 16", [SPEED], job("--pipeline=16"))
    bench.compare("50,000 a second", [SPEED._replace(better=None), *LATENCY],
                  job("--rate-limiting=1000"))
