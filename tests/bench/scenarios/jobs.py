"""Job queues: empty jobs that BullMQ and RQ add and complete, in one client process.

BullMQ adds 100 jobs at a time, beside a worker with a concurrency of 100. RQ adds them one by one,
and then runs its SimpleWorker, which does not fork. The server's CPU time includes Mayfly's polling
between requests; `--device kernel` compares the work alone.
"""

import sys

from driver import LOAD_LIMIT_S, Figure
from rig import ROOT
from rig.network import HERE

FIGURES = [Figure("jobs_per_s", "jobs a second", max),
           Figure("cpu_us_per_job", "server CPU per job, µs", min)]

WORKLOADS = {"BullMQ": (["node", ROOT / "tests/e2e/node/bullmq_load.js"], 30_000),
             "RQ": ([sys.executable, ROOT / "tests/bench/rq_load.py"], 2000)}


def measure(server, program, count):
    cpu_before_s = server.cpu_seconds()
    done = HERE.run(*program, server.address, server.port, count, timeout=LOAD_LIMIT_S)
    return {"jobs_per_s": count / float(done.stdout),
            "cpu_us_per_job": (server.cpu_seconds() - cpu_before_s) * 1e6 / count}


def run(bench):
    for workload, (program, count) in WORKLOADS.items():
        bench.compare(workload, FIGURES,
                      lambda server: measure(server, program, bench.scaled(count)))
