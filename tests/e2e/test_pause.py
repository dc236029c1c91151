"""CLIENT PAUSE: writes wait, and the keyspace stands still."""

import threading
import time

import pytest

from rig import in_parallel, wait_until

pytestmark = pytest.mark.servers("xdp4")

LONG_MS = 600_000


def test_a_pause_of_writes_lets_reads_through(server, client):
    queued = server.connect()
    queued.pipeline([("MULTI",), ("INCR", "k")])
    client("CLIENT", "PAUSE", LONG_MS, "WRITE")
    client("CLIENT", "PAUSE", 1, "WRITE")
    waiting = [queued, server.connect(), server.connect()]
    for connection, words in zip(waiting, [("EXEC",), ("SET", "a", 1), ("PUBLISH", "c", "m")]):
        connection.send(*words)
    assert client.pipeline([("MULTI",), ("MGET", "a", "k"), ("EXEC",)])[2] == [[None, None]]
    assert all(connection.is_silent() for connection in waiting)
    assert client.info("clients")["paused_actions"] == "write"
    client("CLIENT", "UNPAUSE")
    assert [connection.read() for connection in waiting] == [[1], "OK", 0]


def test_reading_as_a_group_is_a_write(server, client):
    client.pipeline([("XADD", "s", 1, "f", "v"), ("XGROUP", "CREATE", "s", "g", 0),
                     ("CLIENT", "PAUSE", LONG_MS, "WRITE")])
    producer, consumer = server.connect(), server.connect()
    producer.send("XADD", "s", 2, "f", "v")
    consumer.send("XREADGROUP", "GROUP", "g", "c", "COUNT", 1, "STREAMS", "s", ">")
    assert producer.is_silent() and consumer.is_silent()
    first = [[b"s", [[b"1-0", [b"f", b"v"]]]]]
    assert client("XREAD", "STREAMS", "s", 0) == first
    assert client("XPENDING", "s", "g")[0] == 0
    client("CLIENT", "UNPAUSE")
    assert [producer.read(), consumer.read()] == [b"2-0", first]


def test_a_pause_of_all_ends_by_itself(server, client):
    other, start = server.connect(), time.monotonic()
    client("CLIENT", "PAUSE", 300)
    assert other("PING") == "PONG"
    assert time.monotonic() - start >= 0.299
    assert other("SET", "k", 1) == "OK"


def test_no_write_lands_after_the_pause_has_answered(server, client):
    done = threading.Event()

    def write():
        writer = server.connect()
        while not done.is_set():
            writer.pipeline([("INCR", "k")] * 200)

    def pause():
        try:
            for _ in range(30):
                before = client.pipeline([("CLIENT", "PAUSE", LONG_MS, "WRITE"), ("GET", "k")])[1]
                time.sleep(0.002)
                assert client("GET", "k") == before
                client("CLIENT", "UNPAUSE")
                wait_until(lambda: client("GET", "k") != before)
        finally:
            done.set()
            client("CLIENT", "UNPAUSE")

    in_parallel(lambda job: job(), [pause, write, write, write])


def test_expired_keys_stay_unseen_until_the_pause_ends(client):
    client.pipeline([("MULTI",), ("SET", "k", 1, "PX", 20), ("CLIENT", "PAUSE", LONG_MS, "WRITE"),
                     ("EXEC",)])
    wait_until(lambda: client("GET", "k") is None)
    time.sleep(0.05)
    assert client.pipeline([("TTL", "k"), ("DBSIZE",)]) == [-2, 1]
    client("CLIENT", "UNPAUSE")
    wait_until(lambda: client("DBSIZE") == 0)


def test_a_write_to_a_full_cache_waits_and_then_evicts(server, client):
    server.load("fill", keys=100_000)
    client("CLIENT", "PAUSE", LONG_MS, "WRITE")
    client("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", "4mb")
    writer = server.connect()
    writer.send("SET", "k", 1)
    assert writer.is_silent()
    assert client("DBSIZE") == 100_000
    client("CLIENT", "UNPAUSE")
    assert writer.read() == "OK"
    wait_until(lambda: client("DBSIZE") < 100_000)


def test_a_blocked_client_takes_nothing_during_a_pause_and_still_times_out(server, client):
    patient, impatient = server.connect(), server.connect()
    patient.send("BLPOP", "jobs", 0)
    impatient.send("BLPOP", "other", 2)
    wait_until(lambda: client.info("clients")["blocked_clients"] == 2)
    client.pipeline([("MULTI",), ("RPUSH", "jobs", "job"), ("CLIENT", "PAUSE", LONG_MS, "WRITE"),
                     ("EXEC",)])
    assert impatient.read() is None
    assert patient.is_silent() and client("LLEN", "jobs") == 1
    client("CLIENT", "UNPAUSE")
    assert patient.read() == [b"jobs", b"job"]


def test_paused_clients_count_as_blocked(server, client):
    def blocked():
        return client.info("clients")["blocked_clients"]

    staying, leaving = server.connect(), server.connect()
    client("CLIENT", "PAUSE", 600_000, "WRITE")
    for each in staying, leaving:
        each.send("SET", "k", "v")
    wait_until(lambda: blocked() == 2, "both to be paused")
    leaving.close()
    wait_until(lambda: blocked() == 1, "one to leave")
    client("CLIENT", "UNPAUSE")
    assert staying.read() == "OK" and blocked() == 0
