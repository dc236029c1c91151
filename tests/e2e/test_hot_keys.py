"""The HOTKEYS command."""

import pytest

from rig import encode, in_parallel, wait_until

pytestmark = pytest.mark.servers("xdp4")

SCRIPT = ("EVAL", "return redis.call('get', KEYS[1])", 1, "scripted")


@pytest.fixture
def admin(server):
    connection = server.connect(3)
    yield connection
    connection.pipeline([("HOTKEYS", "STOP"), ("HOTKEYS", "RESET")])


def results(connection):
    return connection("HOTKEYS", "GET")[0]


def ranking(connection, name):
    flat = results(connection)[name]
    return list(zip(flat[::2], flat[1::2]))


def test_bytes_are_added_up_over_all_cores(server, client, admin):
    client("SET", "large", "x" * 100_000)
    admin("HOTKEYS", "START", "METRICS", 2, "CPU", "NET", "COUNT", 4)
    in_parallel(lambda db: server.connect().pipeline(
        [("SELECT", db)] + [("GET", "small")] * 100 + [SCRIPT]), range(8))
    client.pipeline([("GET", "large"), ("MULTI",), ("GET", "queued"), ("EXEC",), ("PING",)])
    assert admin("HOTKEYS", "STOP") == "OK"
    client("GET", "small")
    null = len(b"$-1\r\n")
    expected = [(b"large", len(encode("GET", "large") + b"$100000\r\n\r\n") + 100_000),
                (b"small", 800 * (len(encode("GET", "small")) + null)),
                (b"scripted", 8 * (len(encode(*SCRIPT)) + null)),
                (b"queued", len(encode("GET", "queued")) + null)]
    assert ranking(admin, b"by-net-bytes") == expected
    assert results(admin)[b"total-net-bytes"] == sum(dict(expected).values())
    assert dict(ranking(admin, b"by-cpu-time-us")).keys() == dict(expected).keys()


def test_a_hot_key_stands_out_among_many_in_a_sample(client, admin):
    admin("HOTKEYS", "START", "METRICS", 1, "NET", "SAMPLE", 2, "COUNT", 3)
    client.pipeline(("MGET", "hot", *range(at * 30, at * 30 + 30)) for at in range(1000))
    (hot, hot_bytes), (_, next_bytes), _ = ranking(admin, b"by-net-bytes")
    assert hot == b"hot" and hot_bytes > 50 * next_bytes
    assert 0.3 < hot_bytes * 31 / results(admin)[b"total-net-bytes"] < 0.7


def test_a_session_ends_after_its_duration(admin):
    admin("HOTKEYS", "START", "METRICS", 1, "CPU", "DURATION", 1)
    wait_until(lambda: admin.info("hotkeys")["hotkeys-tracking-active"] == 0, "the session to end")
    assert results(admin)[b"collection-duration-ms"] >= 1000


def test_replies_have_the_shape_of_redis(admin, start_redis, redis_8_8):
    def shape(reply):
        return [list(each) for each in reply] if isinstance(reply, list) else reply

    requests = [("HOTKEYS", *words.split()) for words in """GET; STOP; RESET; START;
        START METRICS 0; START METRICS 2 CPU; START METRICS 1 x; START METRICS 2 NET NET;
        START METRICS 1 CPU COUNT 65; START METRICS 1 CPU COUNT; START METRICS 1 CPU DURATION 0;
        START METRICS 1 CPU SAMPLE 0; START METRICS 1 CPU SLOTS 1 1; START METRICS 1 CPU x 1; GET;
        START METRICS 1 CPU; START METRICS 1 NET; RESET; GET; STOP; STOP; GET;
        START METRICS 1 NET SAMPLE 3; GET; STOP; START METRICS 2 NET CPU; GET; STOP; RESET;
        GET""".split(";")]
    theirs = start_redis(redis_8_8).connect(3).pipeline(requests)
    assert list(map(shape, admin.pipeline(requests))) == list(map(shape, theirs))
