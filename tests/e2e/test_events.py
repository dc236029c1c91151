"""Keyspace notifications across cores, and in a storm of expiry."""

import time

import pytest

from rig import in_parallel, wait_until

pytestmark = pytest.mark.servers("xdp4")

EXPIRED = b"__keyevent@0__:expired"
STORM_KEYS = 300_000


def listen(server, letters, *words):
    connection = server.connect()
    connection("CONFIG", "SET", "notify-keyspace-events", letters)
    connection(*words)
    return connection


def test_an_expired_key_is_announced_once_however_many_race_to_read_it(server, client):
    listener = listen(server, "Ex", "SUBSCRIBE", EXPIRED)
    keys = [b"key:%d" % i for i in range(2000)]
    client.pipeline(("SET", key, 1, "PX", 20 + i % 80) for i, key in enumerate(keys))

    def read_until_gone(reader):
        while any(reader.pipeline(("EXISTS", key) for key in keys)):
            pass

    in_parallel(read_until_gone, [server.connect() for _ in range(4)])
    client("PUBLISH", EXPIRED, "the end")
    assert sorted(iter(lambda: listener.read()[2], b"the end")) == sorted(keys)


def test_one_key_among_many_live_ones_is_announced_by_active_expiry(server, client):
    server.load("fill", keys=200_000, ttl=3600)
    listener = listen(server, "Kx", "PSUBSCRIBE", "__keyspace@*__:brief")
    client("SELECT", 1)
    deadline_ms = client.now_ms() + 100
    client("SET", "brief", 1, "PXAT", deadline_ms)
    assert listener.read()[2:] == [b"__keyspace@1__:brief", b"expired"]
    assert client.now_ms() >= deadline_ms


def test_a_deadline_that_has_passed_is_a_del(server, client):
    listener = listen(server, "KA", "SUBSCRIBE", "__keyspace@0__:k")
    client.pipeline([("SET", "k", 1), ("EXPIRE", "k", 0), ("SET", "k", 1)])
    assert [listener.read()[2] for _ in range(3)] == [b"set", b"del", b"set"]


def test_events_of_one_key_come_in_the_order_of_its_changes(server):
    listener = listen(server, "Kg$", "SUBSCRIBE", "__keyspace@0__:lock")

    def contend(contender):
        replies = contender.pipeline([("SET", "lock", 1, "NX"), ("DEL", "lock")] * 1000)
        return replies.count("OK")

    taken = sum(in_parallel(contend, [server.connect() for _ in range(6)]))
    assert [listener.read()[2] for _ in range(2 * taken)] == [b"set", b"del"] * taken


def test_misses_new_keys_and_evictions(server, client):
    listener = listen(server, "Emne", "PSUBSCRIBE", "*")
    client.pipeline([("GET", "k"), ("SET", "k", 1), ("SET", "k", 2), ("GET", "k")])
    client("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", 1)
    assert [listener.read()[2:] for _ in range(3)] == [
        [b"__keyevent@0__:" + event, b"k"] for event in (b"keymiss", b"new", b"evicted")]


def test_a_long_key_has_its_channel(server, client):
    key = b"k" * 100_000
    listener = listen(server, "K$", "SUBSCRIBE", b"__keyspace@0__:" + key)
    client("SET", key, 1)
    assert listener.read()[2] == b"set"


def brew_storm(server, client):
    """Leaves keys that are all expired, with far more events than a subscriber's limit."""
    client("CONFIG", "SET", "client-output-buffer-limit", "pubsub 2mb 0 0")
    client("DEBUG", "SET-ACTIVE-EXPIRE", 0)
    server.load("fill", keys=STORM_KEYS, ttl=1)
    deadline_ms = client.now_ms() + 1000
    wait_until(lambda: client.now_ms() > deadline_ms)


def read_storm(listener):
    """Returns the keys, which the load tool makes 16 bytes long."""
    size = len(b"*3\r\n$7\r\nmessage\r\n$22\r\n" + EXPIRED + b"\r\n$16\r\n") + 16 + 2
    keys = set()
    for _ in range(STORM_KEYS // 3000):
        data = listener.read_raw(3000 * size)
        keys.update(data[end - 18:end - 2] for end in range(size, len(data) + 1, size))
        time.sleep(0.005)
    return keys


def test_a_storm_waits_for_a_slow_subscriber_and_drops_a_stuck_one(server, client):
    brew_storm(server, client)
    slow = listen(server, "Ex", "SUBSCRIBE", EXPIRED)
    listen(server, "Ex", "SUBSCRIBE", EXPIRED)
    client("DEBUG", "SET-ACTIVE-EXPIRE", 1)

    def work():
        while client("DBSIZE") > 1:
            assert client("SET", "live", 1) == "OK"
            time.sleep(0.01)

    keys, _ = in_parallel(lambda job: job(), [lambda: read_storm(slow), work])
    assert len(keys) == STORM_KEYS
    assert slow("PING") == [b"pong", b""]
    assert client("PUBSUB", "NUMSUB", EXPIRED) == [EXPIRED, 1]
    assert client.info("stats")["client_output_buffer_limit_disconnections"] == 1
