"""MIGRATE."""

import socket

from replication import address_of, contents, writing
from rig import Connection, wait_until


def test_keys_go_to_redis_and_come_back(mayfly, peer):
    here, there = mayfly(), peer()
    with writing(here):
        pass
    client, other = here.connect(), there.connect()
    client("SELECT", 3)
    client("FLUSHDB")
    client("SELECT", 0)
    client("DEL", *(f"brief{number}" for number in range(40)))
    before, keys = contents(here), client("KEYS", "*")
    target = [*address_of(there), "", 0, 30_000]
    other("CONFIG", "SET", "requirepass", "secret")
    assert "WRONGPASS" in client.error("MIGRATE", *target, "AUTH", "wrong", "KEYS", *keys)
    assert "out of range" in client.error("MIGRATE", *address_of(there), keys[0], 99, 30_000,
                                          "AUTH", "secret")
    assert other("DBSIZE") == 0
    target += ["AUTH2", "default", "secret"]
    assert client("MIGRATE", *target, "COPY", "KEYS", keys[0]) == "OK"
    assert "BUSYKEY" in client.error("MIGRATE", *target, "KEYS", "absent", *keys)
    assert client("KEYS", "*") == keys[:1]
    assert client("MIGRATE", *target, "REPLACE", "KEYS", *keys, keys[0]) == "OK"
    assert client("MIGRATE", *target, "KEYS", *keys) == "NOKEY"

    assert other("MIGRATE", *address_of(here), "", 0, 30_000, "KEYS", *keys) == "OK"
    after = contents(here)
    for key in keys:
        assert after[0, key][0] == before[0, key][0]
        assert abs(after[0, key][1] - before[0, key][1]) < 60_000


def test_a_write_on_the_way_is_not_lost_and_neither_is_an_unanswered_key(start_mayfly):
    server = start_mayfly("kernel")
    mover, writer = server.connect(), server.connect()
    writer("SET", "k", "first")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        request = ["MIGRATE", "localhost", listener.getsockname()[1], "k", 0]
        mover.send(*request, 60_000)
        with Connection(listener.accept()[0]) as target:
            assert target.read() == [b"SELECT", b"0"]
            target.send_raw(b"+OK\r\n")
            assert target.read() == [b"RESTORE", b"k", b"0", writer("DUMP", "k")]
            writer("SET", "k", "second")
            target.send_raw(b"+OK\r\n")
            assert target.read() == [b"RESTORE", b"k", b"0", writer("DUMP", "k"), b"REPLACE"]
            target.send_raw(b"+OK\r\n")
            assert mover.read() == "OK" and writer("EXISTS", "k") == 0
        writer("SET", "k", "stale")
        mover.send(*request, 60_000)
        with Connection(listener.accept()[0]) as target:
            assert target.read() == [b"SELECT", b"0"]
            target.send_raw(b"+OK\r\n")
            assert target.read()[0] == b"RESTORE" and writer("DEL", "k") == 1
            target.send_raw(b"+OK\r\n")
            assert target.read() == [b"DEL", b"k"]
            target.send_raw(b":1\r\n")
            assert mover.read() == "OK"
        writer("SET", "k", "third")
        assert mover.error(*request, 50).startswith("IOERR")
    assert mover.error(*request, 60_000) == "IOERR error or timeout connecting to the client"
    assert writer("GET", "k") == b"third"


def test_a_migration_removes_no_key_while_a_shutdown_has_frozen_writes(start_mayfly):
    server = start_mayfly("kernel", shutdown_timeout=600)
    mover, stopper, replica, client = (server.connect() for _ in range(4))
    replica.send("PSYNC", "?", -1)  # It never acknowledges, so the shutdown waits for it.
    wait_until(lambda: "state=wait" not in str(info := client.info("replication"))
               and info["connected_slaves"] == 1)
    client("SET", "k", "value")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        mover.send("MIGRATE", "127.0.0.1", listener.getsockname()[1], "k", 0, 60_000)
        with Connection(listener.accept()[0]) as target:
            assert target.read() == [b"SELECT", b"0"]
            target.send_raw(b"+OK\r\n")
            assert target.read()[0] == b"RESTORE"
            stopper.send("SHUTDOWN")

            def writes_are_frozen():
                probe = server.connect()
                probe.send("SET", "probe", 1)
                return probe.is_silent()

            wait_until(writes_are_frozen)
            target.send_raw(b"+OK\r\n")
            assert mover.is_silent() and client("GET", "k") == b"value"
            assert client("SHUTDOWN", "ABORT") == "OK"
            assert mover.read() == "OK" and client("EXISTS", "k") == 0
    replica.close()
