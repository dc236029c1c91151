"""A primary and two replicas, and the faults that can befall them."""

import contextlib
import threading
import time

from persistence import settled
from replication import address_of
from rig import ReplyError, wait_until

BACKLOG_BYTES = 16 << 20  # the default


def admin(server):
    """A connection that no slow or cut link affects."""
    return server.connect(local=True)


def run(server, *words):
    with admin(server) as client:
        return client(*words)


def info(server):
    with admin(server) as client:
        return client.info()


def follow(replica, primary):
    """REPLICAOF is refused while the server loads."""
    def is_accepted():
        with admin(replica) as client:
            reply, = client.pipeline([("REPLICAOF", *(words or ("NO", "ONE")))])
        assert not isinstance(reply, ReplyError) or str(reply).startswith("LOADING"), reply
        return not isinstance(reply, ReplyError)

    words = primary and address_of(primary)
    replica.configure(replicaof=words)
    wait_until(is_accepted, "REPLICAOF to be accepted")


def set_append_only(server, policy):
    """`policy` is a value of appendfsync, or None for no append-only file."""
    settings = {"appendonly": "yes" if policy else "no", "appendfsync": policy or "everysec"}
    server.configure(**settings)
    with admin(server) as client:
        client("CONFIG", "SET", *(word for pair in settings.items() for word in pair))
        settled(client)


@contextlib.contextmanager
def slow_link(server, bytes_per_s):
    """Limits the traffic towards the server."""
    tc, device = server.link.near_host.run, ("dev", server.link.near_interface, "root")
    tc("tc", "qdisc", "add", *device, "tbf", "rate", f"{bytes_per_s}bps", "burst", "128k",
       "latency", "50ms")
    try:
        yield
    finally:
        tc("tc", "qdisc", "delete", *device)


@contextlib.contextmanager
def slow_disk(server, fault):
    """Makes the disk hang for most of the time. `fault` is a name from faulty_disk.c."""
    def stall():
        while not must_stop.wait(0.05):
            with server.disk.fault(fault):
                must_stop.wait(0.15)

    must_stop, thread = threading.Event(), threading.Thread(target=stall)
    thread.start()
    try:
        yield
    finally:
        must_stop.set()
        thread.join()


class Group:
    """Each fault is a method. It runs under load, and returns how many full and partial
    resynchronisations it may cause if the backlog holds all the writes of the round."""

    def __init__(self, servers, load, draw):
        self.servers, self.load, self.draw = servers, load, draw
        self.primary = servers[0]
        self.begin_round()

    def begin_round(self):
        # Only `spare` is made to resynchronise while another fault is under way.
        self.steady, self.spare = self.draw.sample(self.replicas, 2)
        self.witnesses, self.may_lose_writes = self.replicas, False

    @property
    def replicas(self):
        return [server for server in self.servers if server is not self.primary]

    def resynchronisations(self):
        """Full and partial. They are counted in the logs, because those outlast restarts."""
        logs = "".join(server.log() for server in self.servers)
        return logs.count("gets a snapshot"), logs.count("continues from its offset")

    def await_replicas(self):
        def has_caught_up(replica):
            goal, now = info(self.primary), info(replica)
            assert not now.get("replication_stopped"), now["replication_stopped_command"]
            return (now["master_link_status"] == "up" and
                    now["master_replid"] == goal["master_replid"] and
                    now["slave_repl_offset"] >= goal["master_repl_offset"])

        for replica in self.replicas:
            wait_until(lambda: has_caught_up(replica), f"{replica.address} to catch up")
        wait_until(lambda: run(self.primary, "INFO", "replication").count(b"state=online") == 2,
                   "both replicas to be online")

    def _resynchronise(self, replica):
        follow(replica, None)
        run(replica, "SET", "only on a replica", 1)
        follow(replica, self.primary)

    def resynchronise_spare(self):
        self.witnesses = [self.steady]
        self._resynchronise(self.spare)

    def _note_replicated(self):
        for replica in self.witnesses:
            with admin(replica) as client:
                self.load.note_replicated(client)

    def _make_primary(self, server):
        server.configure(replicaof=None)
        self.primary = self.load.target = server

    def no_fault(self):
        return 0, 0

    def full_resynchronisation(self):
        self._resynchronise(self.steady)
        return 1, 0

    def cut_link(self):
        with self.steady.link.cut():
            time.sleep(0.1)
            run(self.steady, "CLIENT", "KILL", "TYPE", "master")
            self.load.advance()
        return 0, 1

    def kill_replica(self):
        self.steady.kill()
        self.load.advance()
        self.steady.start()
        return 1, 1

    def restart_replica(self):
        self.steady.restart()
        return int(self.steady.settings["appendonly"] == "yes"), 1

    def restart_primary(self):
        self.primary.stop()
        self._note_replicated()
        self.primary.start()
        return 2 * (self.primary.settings["appendonly"] == "yes"), 2

    def kill_primary_with_aof(self):
        self.primary.kill()
        self._note_replicated()
        self.primary.start()
        return 2, 2

    def kill_primary_without_aof(self):
        self.may_lose_writes = True
        return self.kill_primary_with_aof()

    def kill_primary_and_promote(self):
        self.may_lose_writes, self.witnesses = True, [self.steady]
        self.primary.kill()
        self._note_replicated()
        follow(self.steady, None)
        old = self.primary
        self._make_primary(self.steady)
        follow(self.spare, self.primary)
        old.start(replicaof=address_of(self.primary))
        return 2, 2

    def switch_over(self):
        old = self.primary
        run(old, "FAILOVER", "TO", *address_of(self.steady))
        wait_until(lambda: info(old)["master_failover_state"] == "no-failover", "the failover")
        assert (info(old)["role"], info(self.steady)["role"]) == ("slave", "master")
        old.configure(replicaof=address_of(self.steady))
        self._make_primary(self.steady)
        self.load.advance()  # meanwhile the other replica follows the old primary
        follow(self.spare, self.primary)
        return 0, 3
