"""GET and SET away from the usual: other sizes and skews, with a replica, with a log.

50 connections send 10% SETs with a TTL at pipeline 16, unless a row says otherwise. The replica is
of the primary's kind, on kernel sockets, and shares the client's CPU.
"""

import contextlib
import tempfile

from driver import MAYFLY, Figure
from rig import BUILD, Mayfly, Redis, wait_until
from rig.servers import CPUS
from scenarios.tcp_connections import cycle_rate

ORDER = 16
FIGURES = [Figure("ops_per_s", "operations a second", max),
           Figure("client_idle_percent", "client idle, %")]
USUAL = {"keys": 200_000, "depth": 16, "ttl": 3600}
SHAPES = {
    "names of 100 bytes": {"name": 100},
    "skewed, Zipf 0.99": {"skew": 99},
    "values of 300 bytes": {"value": 300},
    "values of 1 KB": {"value": 1000, "keys": 100_000},
    "values of 10 KB": {"value": 10_000, "keys": 10_000, "depth": 4},
    "values of 100 KB": {"value": 100_000, "keys": 1000, "depth": 1},
    "values of 1 MB, 8 connections": {"value": 1_000_000, "keys": 100, "depth": 1, "conns": 8},
}


def load(bench, server, **changes):
    options = {**USUAL, **changes}
    return server.load("load", **{**options, "keys": bench.scaled(options["keys"])},
                       seconds=bench.options.seconds)


def load_with_replica(bench, server, **changes):
    settings = {"replicaof": [server.address, server.port],
                "wrapper": ["taskset", "--cpu-list", str(CPUS[0])]}
    replica = (Mayfly("kernel", cores=str(CPUS[0]), **settings) if server.name == MAYFLY else
               Redis(bench.peers[server.name], **settings))
    with contextlib.closing(replica.start()):
        watcher = replica.connect()
        wait_until(lambda: watcher.info("replication")["master_link_status"] == "up", "the link")
        figures = load(bench, server, **changes)
        if server.connect().info("stats")["sync_full"] != 1:
            raise SystemExit(f"{server.name} lost its replica: the run does not count")
        return figures


def load_with_log(bench, server, **changes):
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        figures = load(bench, server.restart(dir=folder, appendonly="yes"), **changes)
        server.stop()
        return figures


def run(bench):
    for name, changes in SHAPES.items():
        bench.compare(name, FIGURES, lambda server: load(bench, server, **changes))
    bench.compare("connect, PING and close", FIGURES,
                  lambda server: {"ops_per_s": cycle_rate(server, bench.scaled(20_000))})
    for sets in 10, 100:
        bench.compare(f"with a replica, {sets}% SETs", FIGURES,
                      lambda server: load_with_replica(bench, server, sets=sets),
                      repl_diskless_sync_delay=0)
        bench.compare(f"with appendfsync everysec, {sets}% SETs", FIGURES,
                      lambda server: load_with_log(bench, server, sets=sets))
