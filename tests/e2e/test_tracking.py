"""Client-side caching: a client that obeys its invalidations never keeps a stale value."""

import random
import threading

import pytest

from rig import in_parallel, wait_until
from rig.resp import Push

pytestmark = pytest.mark.servers("xdp4")


def tracking(server, *options):
    connection = server.connect(3)
    assert connection("CLIENT", "TRACKING", "ON", *options) == "OK"
    return connection


def invalidated(connection):
    """All that comes before the answer to a PING; None stands for every key."""
    connection.send("PING")
    return [key for _, keys in iter(connection.read, "PONG") for key in keys or [None]]


@pytest.mark.parametrize("options", [[], ["BCAST"], ["BCAST", "PREFIX", "k"]], ids=str)
def test_a_change_is_told_before_the_next_reply(server, options):
    readers = [tracking(server, *options) for _ in range(4)]
    writers = [server.connect() for _ in range(5)]
    for iteration in range(40):
        for reader in readers:
            reader("GET", "k")
        writers[iteration % 5]("SET", "k", iteration, "EX", 1000)
        assert [invalidated(reader) for reader in readers] == [[b"k"]] * 4


@pytest.mark.parametrize("table_keys", [1000, 3])
def test_caches_end_up_right_under_racing_writers(server, client, table_keys):
    client("CONFIG", "SET", "tracking-table-max-keys", table_keys)
    keys = [b"key:%d" % i for i in range(8)]
    written = threading.Barrier(6)

    def write(seed):
        draw = random.Random(seed)
        writer = server.connect()
        for _ in range(150):
            writer.pipeline(("INCR", draw.choice(keys)) for _ in range(3))
        written.wait()

    def cache(seed):
        draw, reader, cached = random.Random(seed), tracking(server), {}
        for _ in range(300):
            key = draw.choice(keys)
            reader.send("GET", key)
            while isinstance(reply := reader.read(), Push):
                cached.pop(reply[1][0], None)
            cached[key] = reply
        written.wait()
        stale = invalidated(reader)
        assert all(server.connect()("GET", key) == value
                   for key, value in cached.items() if key not in stale)

    in_parallel(lambda seed: (write if seed % 2 else cache)(seed), range(6))


def test_a_stream_is_invalidated_when_its_entries_change(server, client):
    reader = tracking(server)
    client.pipeline(("XADD", "s", number, "f", "v") for number in range(1, 5))
    for words, expected in [(("XADD", "s", 5, "f", "v"), [b"s"]), (("XDEL", "s", 9), []),
                            (("XDEL", "s", 1), [b"s"]), (("XTRIM", "s", "MAXLEN", 9), []),
                            (("XTRIM", "s", "MAXLEN", 1), [b"s"]), (("DEL", "s"), [b"s"])]:
        for read in ("XRANGE", "s", "-", "+"), ("XREAD", "STREAMS", "s", 0):
            reader(*read)
        client(*words)
        assert invalidated(reader) == expected, words


def test_expiry_eviction_flush_and_swap_invalidate(server, client):
    reader = tracking(server)
    client("SET", "brief", 1)
    reader("GET", "brief")
    reader.pipeline([("MULTI",), ("PEXPIRE", "brief", 50), ("GET", "brief"), ("EXEC",)])
    assert [reader.read(), reader.read()] == [[b"invalidate", [b"brief"]]] * 2
    assert client("DBSIZE") == 0
    for words in [("FLUSHDB",), ("FLUSHALL",), ("SWAPDB", 0, 1)]:
        reader("GET", "k")
        client(*words)
        assert invalidated(reader) == [None]
        assert client.info("stats")["tracking_total_keys"] == 0
    client("SET", "k", 1)
    reader("GET", "k")
    client("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", 1)
    assert reader.read() == [b"invalidate", [b"k"]]


def test_only_reads_are_tracked_and_only_once(server, client):
    reader = tracking(server, "NOLOOP")
    reader.pipeline([("MGET", "a", "b", "a"), ("INCR", "c"), ("TTL", "d"), ("SET", "b", 1)])
    for _ in range(2):
        client("MSET", "a", 1, "b", 1, "c", 1, "d", 1)
    assert invalidated(reader) == [b"a", b"d"]


@pytest.mark.parametrize("mode, answer, tracked", [("OPTIN", "YES", [b"a", b"c", b"d"]),
                                                   ("OPTOUT", "NO", [b"b", b"e"])])
def test_caching_holds_for_one_command_or_transaction(server, client, mode, answer, tracked):
    reader, caching = tracking(server, mode), ("CLIENT", "CACHING", answer)
    reader.pipeline([caching, ("GET", "a"), ("GET", "b"), caching, ("MULTI",), ("GET", "c"),
                     ("GET", "d"), ("EXEC",), ("GET", "e")])
    client("MSET", *(word for key in "abcde" for word in (key, 1)))
    assert invalidated(reader) == tracked


def test_prefixes_get_one_invalidation_each(server, client):
    reader = tracking(server, "BCAST", "PREFIX", "a:", "PREFIX", "bb:", "NOLOOP")
    reader("SET", "a:own", 1)
    client("MSET", "a:1", 1, "a", 1, "bb:1", 1, "c", 1, "a:", 1)
    assert sorted([reader.read()[1], reader.read()[1]]) == [[b"a:1", b"a:"], [b"bb:1"]]
    assert invalidated(reader) == []
    assert "cannot track more" in reader.error("CLIENT", "TRACKING", "ON", "BCAST", "PREFIX",
                                               "p" * 1025)


def test_redirection_to_a_subscriber_and_its_end(server, client):
    target = server.connect()
    target_id = target("CLIENT", "ID")
    target("SUBSCRIBE", "__redis__:invalidate")
    readers = [tracking(server, "REDIRECT", target_id) for _ in range(6)]
    for reader in readers:
        reader("MGET", "a", "b")
    client("SET", "a", 1)
    assert [target.read() for _ in readers] == [[b"message", b"__redis__:invalidate", [b"a"]]] * 6
    assert target("QUIT") == "OK"
    client("SET", "b", 1)
    for reader in readers:
        assert reader.read() == [b"tracking-redir-broken", target_id]
        assert b"broken_redirect" in reader("CLIENT", "TRACKINGINFO")[b"flags"]


def test_the_table_is_bounded_and_goes_with_its_last_client(server, client):
    client("CONFIG", "SET", "tracking-table-max-keys", 500)
    reader = tracking(server)
    reader("MGET", *range(5000))
    assert len(set(invalidated(reader))) == 4500
    assert client.info("stats")["tracking_total_keys"] == 500
    client("CONFIG", "SET", "tracking-table-max-keys", 100)
    assert len({reader.read()[1][0] for _ in range(400)}) == 400
    assert reader("RESET") == "RESET"
    wait_until(lambda: client.info("stats")["tracking_total_items"] == 0)


def test_a_key_forgets_readers_that_have_gone(server, client):
    tracking(server)
    visit = [("CLIENT", "TRACKING", "ON"), ("GET", "k"), ("CLIENT", "TRACKING", "OFF")]
    client.pipeline(visit * 100)
    assert client.info("stats")["tracking_total_items"] <= 2


def test_a_tracking_client_that_does_not_read_is_disconnected(server, client):
    client("CONFIG", "SET", "client-output-buffer-limit", "pubsub 1mb 0 0")
    tracking(server, "BCAST")
    client.pipeline(("SET", b"%10000d" % (i % 50), 1) for i in range(1000))
    wait_until(lambda: client.info("clients")["tracking_clients"] == 0)


def test_a_long_scripts_reply_is_not_overtaken_by_its_invalidation(server, client):
    reader = tracking(server)
    source = ("local value = redis.call('get', KEYS[1]) for i = 1, 1e6 do end "
              "redis.call('del', KEYS[1]) return value")
    # A slice can end between the change and the script's end, but hardly each time.
    for _ in range(5):
        client("SET", "k", "old")
        reader.send("EVAL", source, 1, "k")
        if [reader.read(), reader.read()] == [b"old", [b"invalidate", [b"k"]]]:
            return
    pytest.fail("the invalidation always came first")
