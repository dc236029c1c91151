"""WAITAOF counts only the append-only files that are synced."""

import contextlib

from persistence import loaded, settled
from replication import address_of, await_link
from rig import wait_until


def test_a_resynchronisation_may_overtake_the_first_rewrite(start_mayfly, disk):
    primary = start_mayfly("kernel")
    primary.connect()("SET", "k", 1)
    with contextlib.ExitStack() as faults:
        with disk.fault("stall-snapshot"):
            replica = start_mayfly("kernel", appendonly="yes", **disk.settings)
            wait_until(lambda: list(replica.dir.glob("appendonlydir/temp-*")), "the rewrite")
            faults.enter_context(disk.fault("stall-sync"))
        replica.connect()("REPLICAOF", *address_of(primary))
        await_link(replica)
    assert primary.connect().pipeline([("INCR", "k"), ("WAITAOF", 0, 1, 0)]) == [2, [0, 1]]
    replica.kill()
    assert loaded(replica.start().connect())("GET", "k") == b"2"


def test_waitaof_waits_for_the_syncs(start_mayfly, disk):
    primary = start_mayfly("kernel")
    client = primary.connect()
    assert client("WAITAOF", 0, 0, 0) == [0, 0]
    assert "appendonly is disabled" in client.error("WAITAOF", 1, 0, 0)
    assert "out of range" in client.error("WAITAOF", 2, 0, 0)
    assert "must be positive" in client.error("WAITAOF", 0, -1, 0)
    assert "negative" in client.error("WAITAOF", 0, 0, -1)

    logging = start_mayfly("kernel", appendonly="yes", **disk.settings)
    settled(logging.connect())
    logging.connect()("REPLICAOF", *address_of(primary))
    for replica in logging, start_mayfly("kernel", replicaof=address_of(primary)):
        await_link(replica)
    assert "replica instances" in logging.connect().error("WAITAOF", 0, 0, 0)
    client("CONFIG", "SET", "appendonly", "yes")
    assert client.pipeline([("SET", "k", 1), ("WAITAOF", 1, 1, 0)]) == ["OK", [1, 1]]
    settled(logging.connect())

    client("CONFIG", "SET", "appendfsync", "no")
    with disk.fault("stall-sync"):
        assert client.pipeline([("SET", "k", 2), ("WAIT", 2, 0), ("WAITAOF", 1, 1, 100)]) == [
            "OK", 2, [0, 0]]
    assert client("WAITAOF", 0, 1, 0) == [0, 1]
    client.send("WAITAOF", 1, 0, 0)
    assert client.is_silent()
    primary.connect()("CONFIG", "SET", "appendfsync", "always")
    assert client.read() == [1, 1]
