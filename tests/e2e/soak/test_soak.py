"""A four-core primary and its replica under a mixed load, with packet loss, in equal cycles.

A cycle runs all the workers, with a snapshot and a broken replication link in its course. Then the
replica is compared, and memory is measured at rest. `make soak` runs this for longer.
"""

import collections
import json
import os
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import replication
from rig import BUILD, wait_until
from rig.network import HERE
from rig.servers import FOUR_CORES
from soak import workers

SEED = os.environ.get("MAYFLY_SEED", "1")
SECONDS = float(os.environ.get("MAYFLY_SOAK_SECONDS", 4))
CYCLE_S = min(max(SECONDS / 8, 2), 60)
LOSS_PERCENT = 1
CPU_SHARE = 0.5  # of one CPU, for all the processes together
IS_SHORT = SECONDS < 120  # then it is not throttled, and ends before memory has levelled off
REST_S = 3  # memory goes back to the system when it has been spare for two seconds
MIB = 2**20
# What a figure may rise by, from its lowest in the run's second quarter to its lowest in the last.
# In the first quarter, caches and the replication backlog fill.
GROWTH_MAX = {"used_memory": MIB // 4, "used_memory_overhead": 2 * MIB, "RSS": 4 * MIB,
              "packet buffers in use": 256}


class Soak:
    def __init__(self, primary, replica, oracle):
        self.servers = self.primary, self.replica = primary, replica
        self.oracle, self.admin = oracle, primary.connect(local=True)
        self.workers = [workers.AllTypes(primary, SEED, oracle), workers.Racers(primary, SEED),
                        workers.Churn(primary, SEED),
                        workers.Storms(primary, SEED, round(CYCLE_S * 3) * 1000)]
        self.counts, self.samples = collections.Counter(), collections.defaultdict(list)
        self.may_work, self.must_stop = threading.Event(), threading.Event()
        self.start_s, self.start_cpu_s = time.monotonic(), self.cpu_seconds()

    def cpu_seconds(self):
        servers = (*self.servers, self.oracle)
        return time.process_time() + sum(each.cpu_seconds() for each in servers)

    def cpu_share(self):
        return (self.cpu_seconds() - self.start_cpu_s) / (time.monotonic() - self.start_s)

    def work(self, worker):
        counts = collections.Counter(worker.step())
        while self.may_work.wait() and not self.must_stop.is_set():
            counts.update(worker.step())
        worker.finish()
        return counts

    def run_throttled(self, jobs, length_s):
        end_s = time.monotonic() + length_s
        while time.monotonic() < end_s and not any(job.done() for job in jobs):
            is_within = IS_SHORT or self.cpu_share() < CPU_SHARE
            self.may_work.set() if is_within else self.may_work.clear()
            time.sleep(0.05)

    def load(self):
        self.must_stop.clear()
        with ThreadPoolExecutor(len(self.workers)) as pool:
            jobs = [pool.submit(self.work, worker) for worker in self.workers]
            try:
                self.run_throttled(jobs, CYCLE_S / 4)
                self.admin("BGSAVE", "SCHEDULE")
                self.run_throttled(jobs, CYCLE_S / 4)
                # A replica that is far behind would start afresh, and so hide what it has leaked.
                self.may_work.clear()
                replication.await_stream(*self.servers)
                self.may_work.set()
                self.counts["links broken"] += self.admin("CLIENT", "KILL", "TYPE", "replica")
                self.run_throttled(jobs, CYCLE_S / 4)
            finally:
                self.must_stop.set()
                self.may_work.set()
        for job in jobs:
            self.counts += job.result()

    def check_snapshot(self):
        self.counts["snapshots"] += 1
        wait_until(lambda: self.admin.info()["rdb_saves"] >= self.counts["snapshots"], "a snapshot")
        HERE.run("redis-check-rdb", self.primary.dir / "dump.rdb", errors="replace")

    def check_replica(self):
        wait_until(lambda: self.admin.info()["expiry_backlog"] == 0, "the last keys to expire")
        replication.await_stream(*self.servers)
        original, copy = (replication.contents(each, workers.DATABASES) for each in self.servers)
        assert copy == original
        assert replication.state(self.replica)["unexpected_error_replies"] == 0
        self.counts["keys compared on the replica"] += len(original) - len(workers.DATABASES)

    def measure_at_rest(self):
        for database in workers.SCRATCH_DATABASES:
            self.admin.pipeline([("SELECT", database), ("FLUSHDB",)])
        for client in self.admin, self.oracle.connect():
            client.pipeline([("SCRIPT", "FLUSH"), ("FUNCTION", "FLUSH")])
        # A reset that was lost leaves its connection here until keepalive finds it out.
        wait_until(lambda: self.admin("CLIENT", "LIST").count(b"\n") == 2,
                   "all clients to be gone but this one and the replica")
        replication.await_stream(*self.servers)
        time.sleep(0 if IS_SHORT else REST_S)
        for role, server in zip(("primary", "replica"), self.servers):
            wait_until(lambda: replication.state(server)["lazyfree_pending_objects"] == 0)
            device = json.loads(server.ctl("--json", "status").stdout)["device"]
            figures = {**replication.state(server), "RSS": server.resident_bytes(),
                       "packet buffers in use": device["buffers_in_use"]}
            for name in GROWTH_MAX:
                self.samples[role, name].append(figures[name])

    def cycle(self):
        with (self.primary.link.loss(LOSS_PERCENT) as loss,
              self.replica.link.loss(LOSS_PERCENT) as replica_loss):
            self.load()
        self.counts["packets lost"] += sum([*loss.dropped().values(),
                                            *replica_loss.dropped().values()])
        self.check_snapshot()
        self.check_replica()
        self.measure_at_rest()
        self.counts["cycles"] += 1

    def growth(self):
        """Prints each figure's course. Returns those that have grown."""
        grown = []
        for (role, name), values in self.samples.items():
            count = len(values)
            early, late = min(values[count // 4:max(count // 2, 1)]), min(values[count * 3 // 4:])
            print(f"  {role:8}{name:22}", *(f"{round(value):>12,}" for value in (
                values[0], early, statistics.median(values), late, values[-1])))
            if late - early > GROWTH_MAX[name]:
                grown.append((role, name, values))
        return grown

    def report(self):
        info = self.admin.info()
        print(f"\nSoak of {time.monotonic() - self.start_s:.0f} s, seed {SEED}, "
              f"{self.cpu_share():.2f} of a CPU: no wrong reply, and the replica always equal.")
        for name, count in {**self.counts, **{name: info[name] for name in (
                "expired_keys", "tcp_retransmits", "sync_full", "sync_partial_ok")}}.items():
            print(f"  {name:30}{count:>13,}")
        print(f"  {'At rest':30}", *(f"{title:>12}" for title in (
            "first", "early low", "median", "late low", "last")))


@pytest.mark.time_limit(int(SECONDS) + 600)
def test_soak(start_mayfly, start_redis, lan):
    primary = start_mayfly(link=lan(), cores=FOUR_CORES, tcp_keepalive=1, repl_backlog_size="4mb")
    replica = start_mayfly(link=lan(), replicaof=replication.address_of(primary),
                           repl_backlog_size="4mb")
    replication.await_link(replica)
    soak = Soak(primary, replica, start_redis())
    while soak.counts["cycles"] < 2 or time.monotonic() - soak.start_s < SECONDS:
        soak.cycle()
    soak.report()
    grown = soak.growth()
    assert IS_SHORT or BUILD.name in ("address", "thread") or not grown, grown
    assert soak.counts["packets lost"] and soak.admin.info()["expired_keys"]
    # A server counts its pools as it exits, and fails if a buffer is missing.
    for server in replica, primary:
        server.stop()
    print("Both servers had every packet buffer back when they exited.")
