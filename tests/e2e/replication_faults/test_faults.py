"""A primary and two replicas under a mixed load, with one fault in each round.

The seed chooses the order of the faults, the large values, and the slow links, slow disks, saves
and rewrites that accompany them. `make test` runs each fault once, and `make soak-replication` goes
on for as long as it is told.
"""

import contextlib
import itertools
import os
import random
import tempfile
import time

import pytest

from persistence.conftest import FaultyDisk, fault_library  # noqa: F401
from replication import address_of
from replication_faults import keyspace
from replication_faults.group import (BACKLOG_BYTES, Group, admin, info, run, set_append_only,
                                      slow_disk, slow_link)
from replication_faults.load import DATABASES, MIB, SIZE_COMMANDS, LargeWrite, Load
from rig import wait_until
from rig.servers import FOUR_CORES

SEED = os.environ.get("MAYFLY_SEED", "1")
SECONDS = float(os.environ.get("MAYFLY_SOAK_SECONDS", 0))
IS_SHORT = SECONDS < 120  # then it is not throttled, and has no very large values
CPU_SHARE = 0.5  # of one CPU, for all the processes together
FAULTS = os.environ.get("MAYFLY_FAULTS", "").split() or [
    "no_fault", "full_resynchronisation", "cut_link", "kill_replica", "restart_replica",
    "restart_primary", "kill_primary_with_aof", "kill_primary_without_aof",
    "kill_primary_and_promote", "switch_over"]
# The sizes of large values in MiB, with their weights.
SIZES = {1: 2, 3: 1} if IS_SHORT else {1: 8, 4: 6, 20: 3, 80: 2, 300: 1}
COLLECTION_MIB_MAX = 20  # of those with small elements, whose digests are slow
DATA_BYTES_MAX = 400 * MIB
NODES = [("af_xdp", FOUR_CORES), ("kernel", FOUR_CORES), ("af_xdp", FOUR_CORES.split(",", 2)[2])]


class Run:
    def __init__(self, servers):
        self.servers, self.draw = servers, random.Random(SEED)
        self.load = Load(servers, SEED)
        self.group = Group(servers, self.load, self.draw)
        self.start_s, self.start_cpu_s = time.monotonic(), self.cpu_seconds()

    def cpu_seconds(self):
        return sum(os.times()[:4]) + sum(server.cpu_seconds() for server in self.servers)

    def elapsed_s(self):
        return time.monotonic() - self.start_s

    def throttle(self):
        due_s = min((self.cpu_seconds() - self.start_cpu_s) / CPU_SHARE, SECONDS)
        time.sleep(0 if IS_SHORT else max(0, due_s - self.elapsed_s()))

    def name(self, server):
        return "primary" if server is self.group.primary else server.address

    def choose_append_only(self, fault):
        for server in self.servers:
            policy = self.draw.choice([None, None, "everysec", "everysec", "always"])
            if server is self.group.primary and fault.endswith("_aof"):
                policy = (policy or "everysec") if fault.endswith("with_aof") else None
            set_append_only(server, policy)

    def choose_large_write(self):
        """Also removes the earlier large values, at random or to make room."""
        size, = self.draw.choices(list(SIZES), SIZES.values())
        kinds = list(SIZE_COMMANDS) if size <= COLLECTION_MIB_MAX else ["string", "list"]
        write = LargeWrite(self.draw.choice(kinds), size * MIB, self.draw)
        used = info(self.group.primary)["used_memory"]
        if self.draw.random() < 0.25 or used + write.size > DATA_BYTES_MAX:
            run(self.group.primary, "UNLINK", *(f"large:{kind}" for kind in SIZE_COMMANDS))
        return write, used + write.size

    def disturb(self, stack, data_bytes):
        """Starts what accompanies the round's fault. Yields a description of each part."""
        draw, group = self.draw, self.group
        if draw.random() < 0.4:
            server, rate = draw.choice(group.replicas), max(8 * MIB, data_bytes // 10)
            stack.enter_context(slow_link(server, rate))
            yield f"slow link to {server.address}"
        if draw.random() < 0.5:
            server = draw.choice([group.primary, *self.servers])
            fault = draw.choice(["stall-write", "stall-write", "stall-snapshot", "stall-sync"])
            stack.enter_context(slow_disk(server, fault))
            yield f"{fault} on {self.name(server)}"
        for server, command in itertools.product(self.servers, ["BGSAVE", "BGREWRITEAOF"]):
            if draw.random() < 0.25:
                with admin(server) as client:
                    client.pipeline([(command,)])  # it is refused if one is running already
                yield f"{command} on {self.name(server)}"
        if draw.random() < 0.1:
            with admin(group.primary) as client:
                self.load.flush(client, draw.choice(["SYNC", "ASYNC"]))
            self.load.advance()
            yield "FLUSHALL"

    def compare(self):
        """Returns the number of keys."""
        with contextlib.ExitStack() as stack:
            primary, *replicas = (stack.enter_context(admin(server))
                                  for server in (self.group.primary, *self.group.replicas))
            expected = keyspace.digests(primary, DATABASES)
            for replica in replicas:
                found = keyspace.digests(replica, DATABASES)
                differences = {key: (expected.get(key), found.get(key))
                               for key, _ in expected.items() ^ found.items()}
                assert not differences, f"{len(differences)} keys differ"
                wait_until(lambda: keyspace.key_counts(replica) == keyspace.key_counts(primary),
                           "equal numbers of keys")
                assert replica.info()["unexpected_error_replies"] == 0
        return len(expected)

    def round(self, number, fault):
        group, draw = self.group, self.draw
        print(f"Round {number} at {self.elapsed_s():.0f} s: {fault}", end="", flush=True)
        group.begin_round()
        self.choose_append_only(fault)
        large_write, data_bytes = self.choose_large_write()
        print(f", {large_write.size // MIB} MiB of {large_write.kind}", end="", flush=True)
        before, offset = group.resynchronisations(), info(group.primary)["master_repl_offset"]
        with contextlib.ExitStack() as stack:
            with self.load.running(group.primary, large_write):
                for part in self.disturb(stack, data_bytes):
                    print(f", {part}", end="", flush=True)
                if resynchronises := draw.random() < 0.25:
                    print(f", full sync of {group.spare.address}", end="", flush=True)
                    group.resynchronise_spare()
                if draw.random() < 0.6:
                    self.load.await_large_write()
                time.sleep(draw.random() * (0.1 + large_write.size / (200 * MIB)))
                full_max, partial_max = getattr(group, fault)()
                self.load.advance()
            group.await_replicas()
        full, partial = (now - then for now, then in zip(group.resynchronisations(), before))
        # A write that a kill interrupted leaves no trace in the offset.
        written = max(info(group.primary)["master_repl_offset"] - offset, large_write.size)
        if written > BACKLOG_BYTES // 2:
            full_max = max(full_max, min(partial_max, 2))
        if resynchronises:
            # The fault may interrupt this one, and a switchover may do so twice.
            full_max += 1 + max(0, partial_max - 1)
        assert full <= full_max and partial <= partial_max, "too many resynchronisations"
        key_count = self.compare()
        with admin(group.primary) as client:
            self.load.check(client, group.may_lose_writes)
        resident = sum(server.resident_bytes() for server in self.servers)
        print(f". {self.load.acknowledged():,} groups of writes, {full} full and {partial} partial "
              f"syncs, {key_count:,} equal keys, {resident // MIB:,} MiB resident.", flush=True)


@pytest.fixture
def folder():
    """A folder on a disk, since the usual temporary files count as memory."""
    with tempfile.TemporaryDirectory(prefix="mayfly-faults-", dir="/var/tmp") as path:
        yield path


@pytest.mark.time_limit(int(SECONDS) + 600)
def test_replicas_converge_after_every_fault(folder, start_mayfly, lan, tmp_path_factory,
                                             fault_library):  # noqa: F811
    servers = []
    for device, cores in NODES:
        disk = FaultyDisk(fault_library, tmp_path_factory.mktemp("switches"))
        servers.append(start_mayfly(
            device, lan(), cores=cores, dir=tempfile.mkdtemp(dir=folder), save=None,
            replicaof=address_of(servers[0]) if servers else None, **disk.settings))
        servers[-1].disk = disk
    test = Run(servers)
    test.group.await_replicas()
    print(f"\nSeed {SEED}")
    for number in itertools.count():
        if number >= len(FAULTS) and test.elapsed_s() >= SECONDS:
            break
        if number % len(FAULTS) == 0:
            order = test.draw.sample(FAULTS, len(FAULTS))
        test.round(number + 1, order[number % len(FAULTS)])
        test.throttle()
        for server in servers:
            server.close_connections()
    print(f"All {number} rounds passed in {test.elapsed_s():.0f} s, with "
          f"{test.cpu_seconds() - test.start_cpu_s:.0f} s of CPU time.")
