"""A replica: how fast it applies its primary's stream, and how long a full sync takes.

The rates are of the core with no network, beside those at which a primary with as many cores
accepts and logs the same writes. In the full sync, the primary and the replica have one CPU each,
and both are the same kind of server.
"""

import contextlib
import time

from driver import MAYFLY, Figure
from rig import Link, wait_until
from rig.network import Lan
from rig.servers import CPUS
from scenarios.core_alone import measure

ORDER = 61
KEYS, DAY_S, LIMIT_S = 10_000_000, 86400, 300
# How many keys, how many writes for each core, the pipeline's depth, and the write.
WRITES = {"32-byte values": (1_000_000, 5_000_000, 16, "SET {key} {value} EX 3600"),
          "16 KiB values": (500, 200_000, 2, "SET {key} {large}")}
RATES = [Figure("accepted_per_s", "writes that a primary accepts a second"),
         Figure("applied_per_s", "writes that a replica applies a second")]
SYNC = [Figure("sync_s", "from REPLICAOF until the link is up, s", min)]


def rates(bench, cores, keys, count, depth, write):
    found = {figure.name: measure(bench, mode, bench.scaled(keys), bench.scaled(count), depth,
                                  cores, write, write)[MAYFLY]["ops_per_s"]
             for figure, mode in zip(RATES, ("journal", "replica"))}
    return {MAYFLY: found}


def full_sync(bench, primary, keys, link):
    primary.load("fill", keys=keys, ttl=DAY_S)
    if primary.name != MAYFLY:
        primary.connect()("CONFIG", "SET", "repl-diskless-sync-delay", 0)
    with bench.started(primary.name, cores=str(CPUS[0]), link=link) as replica:
        client, start_s = replica.connect(), time.monotonic()
        client("REPLICAOF", primary.address, primary.port)
        wait_until(lambda: client.info("replication")["master_link_status"] == "up", "the sync",
                   LIMIT_S)
        return {"sync_s": time.monotonic() - start_s, "lost_live_keys": keys - client("DBSIZE")}


def run(bench):
    for name, workload in WRITES.items():
        for cores in 1, 2:
            if bench.wants(row := f"{name}, {cores} core{'s' * (cores - 1)}"):
                bench.add(row, RATES, rates(bench, cores, *workload))
    keys = bench.scaled(KEYS)
    with contextlib.ExitStack() as stack:
        lan = stack.enter_context(contextlib.closing(Lan()))
        first, second = (stack.enter_context(contextlib.closing(Link(lan))) for _ in range(2))
        bench.compare(f"full sync of {keys:,} keys", SYNC,
                      lambda primary: full_sync(bench, primary, keys, second), link=first)
