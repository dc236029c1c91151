"""Kinds of expiry fault that users have met in Redis and its clones. Each test cites a report."""

import mmap
import struct

import pytest

from differential.engine import LapsedComparison
from rig import ROOT, ReplyError, wait_until
from rig.network import HERE
from rig.servers import FOUR_CORES

pytestmark = pytest.mark.servers("xdp4")

INT64_MAX = 2**63 - 1
DAY_S = 86_400
YEAR_S = 365 * DAY_S
MIB = 1 << 20


@pytest.fixture(params=[1, 0], ids=["active", "lazy"])
def either_expiry(request, client):
    client("DEBUG", "SET-ACTIVE-EXPIRE", request.param)


def wait_past(client, deadline_ms):
    wait_until(lambda: client.now_ms() > deadline_ms, "the deadline")


def lapse(client, *keys):
    assert client.pipeline(("PEXPIRE", key, 5) for key in keys) == [1] * len(keys)
    wait_past(client, client.now_ms() + 5)


def ways_to_set_a_ttl(seconds, milliseconds):
    for option, amount in [("EX", seconds), ("PX", milliseconds), ("EXAT", seconds)]:
        yield ("SET", "k", "new", option, amount)
        yield ("SET", "k", "new", "GET", option, amount)
        yield ("GETEX", "k", option, amount)
    yield from [("SETEX", "k", seconds, "new"), ("PSETEX", "k", milliseconds, "new"),
                ("EXPIRE", "k", seconds), ("PEXPIRE", "k", milliseconds),
                ("EXPIREAT", "k", seconds)]


@pytest.mark.parametrize("seconds, milliseconds", [
    (INT64_MAX, INT64_MAX), (10**16, INT64_MAX - 10**12), (2**64 // 1000 + 1, INT64_MAX - 1)])
def test_a_deadline_that_overflows_is_refused_and_changes_nothing(client, seconds, milliseconds):
    """redis/redis 3739 and 6800"""
    for words in ways_to_set_a_ttl(seconds, milliseconds):
        client("SET", "k", "old")
        assert client.error(*words) == f"ERR invalid expire time in '{words[0].lower()}' command"
        assert client.pipeline([("GET", "k"), ("TTL", "k")]) == [b"old", -1]
        client("DEL", "k")
        client.pipeline([words])
        assert client("EXISTS", "k") == 0


def test_ttls_of_centuries_are_kept(client):
    for words in ways_to_set_a_ttl(500 * YEAR_S, 500 * YEAR_S * 1000):
        client("SET", "k", "old")
        client(*words)
        assert 400 * YEAR_S < client("TTL", "k") <= 500 * YEAR_S, words


@pytest.mark.usefixtures("either_expiry")
def test_an_expired_key_stays_expired(client):
    """redis/redis 1026"""
    for words, reply in [(("EXPIRE", "k", 100), 0), (("PEXPIRE", "k", 10**5, "XX"), 0),
                         (("EXPIREAT", "k", 2**33, "GT"), 0), (("PEXPIREAT", "k", 2**43), 0),
                         (("PERSIST", "k"), 0), (("GETEX", "k", "EX", 100), None),
                         (("GETEX", "k", "PERSIST"), None), (("SET", "k", 1, "XX"), None),
                         (("RENAME", "k", "other"), ReplyError("ERR no such key")),
                         (("COPY", "k", "other"), 0), (("MOVE", "k", 1), 0), (("DEL", "k"), 0)]:
        client("SET", "k", "v")
        lapse(client, "k")
        assert client.pipeline([words, ("EXISTS", "k", "other")]) == [reply, 0], words


@pytest.mark.usefixtures("either_expiry")
def test_a_write_inherits_neither_value_nor_ttl_from_an_expired_key(client):
    """microsoft/garnet 875"""
    for words, value in [(("INCRBY", "k", 0), b"0"), (("DECR", "k"), b"-1"),
                         (("INCRBYFLOAT", "k", 1.5), b"1.5"), (("APPEND", "k", "x"), b"x"),
                         (("SETRANGE", "k", 1, "x"), b"\0x"), (("SET", "k", 1, "KEEPTTL"), b"1"),
                         (("SETNX", "k", 1), b"1"), (("MSETNX", "k", 1), b"1"),
                         (("COPY", "live", "k"), b"7"), (("RENAMENX", "live", "k"), b"7")]:
        client("MSET", "k", 555, "live", 7)
        lapse(client, "k")
        assert client.pipeline([words, ("GET", "k"), ("TTL", "k")])[1:] == [value, -1], words


@pytest.mark.usefixtures("either_expiry")
def test_no_listing_shows_an_expired_key(client):
    """microsoft/garnet 151"""
    keys = [f"k{number}" for number in range(300)]
    for words, nothing in [(("SCAN", 0, "COUNT", 10**5), [b"0", []]), (("KEYS", "*"), []),
                           (("SCAN", 0, "COUNT", 10**5, "TYPE", "string"), [b"0", []]),
                           (("KEYS", "k1"), []), (("RANDOMKEY",), None)]:
        client.pipeline(("SET", key, 1) for key in keys)
        lapse(client, *keys)
        assert client(*words) == nothing, words


@pytest.mark.usefixtures("either_expiry")
def test_every_command_takes_an_expired_key_for_an_absent_one(server, oracle):
    """The three kinds above, for every command and type that the differential test knows."""
    reports = LapsedComparison("mixed", 2, 1, server, oracle).run(8000)
    if reports:
        pytest.fail("\n\n".join(reports), pytrace=False)


CARRIERS = {
    "RENAME": [("SET", "b", "old", "EX", DAY_S), ("RENAME", "a", "b")],
    "RENAMENX": [("RENAMENX", "a", "b")],
    "COPY": [("SET", "b", "old"), ("COPY", "a", "b", "REPLACE"), ("DEL", "a")],
    "MOVE": [("RENAME", "a", "b"), ("MOVE", "b", 1), ("SELECT", 1)],
    "SWAPDB": [("RENAME", "a", "b"), ("SWAPDB", 0, 1), ("SELECT", 1)],
    "changes": [("INCR", "a"), ("INCRBYFLOAT", "a", 1), ("APPEND", "a", bytes(100_000)),
                ("SETRANGE", "a", 0, "x"), ("SET", "a", 1, "KEEPTTL"), ("RENAME", "a", "b")],
}


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_deadline_goes_with_its_value(client, carrier):
    """microsoft/garnet 651"""
    deadline_ms = client.now_ms() + DAY_S * 500
    client.pipeline([("SET", "a", 1, "PXAT", deadline_ms), *CARRIERS[carrier]])
    assert client("PEXPIRETIME", "b") == deadline_ms

    # The timer goes too: nothing touches the key again. DEL covers a machine so slow that the key
    # expired before it was moved.
    replies = client.pipeline([("FLUSHALL",), ("SELECT", 0), ("SET", "a", 1, "PX", 100),
                               *CARRIERS[carrier], ("TTL", "b")])
    if not 0 <= replies[-1] <= 1:
        client("DEL", "b")
    wait_until(lambda: client("DBSIZE") == 0, "the key to be reclaimed")


def test_a_key_outlives_a_ttl_that_was_cleared_or_extended(client):
    rescues = [("SET", "{}", 1), ("GETSET", "{}", 1), ("MSET", "{}", 1), ("PERSIST", "{}"),
               ("GETEX", "{}", "PERSIST"), ("EXPIRE", "{}", DAY_S), ("SETEX", "{}", DAY_S, 1),
               ("COPY", "lasting", "{}", "REPLACE")]
    client("SET", "lasting", 1)
    rescued = []
    for key, rescue in enumerate(rescues):
        words = [str(word).format(key) for word in rescue]
        # Tried again if the machine stalls for longer than the TTL.
        rescued.append(wait_until(lambda: client.pipeline(
            [("SET", key, 1, "PX", 100), words, ("EXISTS", key)])[-1]))
    client("SET", "witness", 1, "PX", 150)
    wait_past(client, client.now_ms() + 150)
    wait_until(lambda: client("DBSIZE") <= len(rescues) + 1, "the witness to be reclaimed")
    assert client("MGET", *range(len(rescues))) == [b"1"] * len(rescues)


@pytest.mark.parametrize("fraction_ms", [1, 400, 499, 500, 600, 999])
def test_seconds_are_rounded_not_truncated(client, fraction_ms):
    """microsoft/garnet 1389"""
    _, most_ms, seconds, least_ms = client.pipeline([
        ("SET", "k", 1, "PX", 1_000_000 + fraction_ms), ("PTTL", "k"), ("TTL", "k"), ("PTTL", "k")])
    assert (least_ms + 500) // 1000 <= seconds <= (most_ms + 500) // 1000
    client("PEXPIREAT", "k", 2**33 * 1000 + fraction_ms)
    assert client("EXPIRETIME", "k") == 2**33 + (fraction_ms >= 500)


@pytest.mark.usefixtures("either_expiry")
def test_a_watched_key_that_expires_aborts_the_transaction(server, client):
    """redis/redis 9068: whether or not the transaction, or anyone else, touches the key."""
    for body, looked_at in [(("INCR", "k"), False), (("INCR", "k"), True), (("PING",), False)]:
        # Tried again if the machine stalls for so long that the key expires before it is watched.
        wait_until(lambda: client.pipeline([("UNWATCH",), ("SET", "k", 1, "PX", 100),
                                            ("WATCH", "k"), ("EXISTS", "k")])[-1])
        wait_past(client, client.now_ms() + 100)
        if looked_at:
            assert server.connect()("GET", "k") is None
        assert client.pipeline([("MULTI",), body, ("EXEC",), ("EXISTS", "k")])[2:] == [None, 0]


def test_one_expired_key_is_found_among_a_million_live_ones(server, client):
    """redis/redis 7413: by sampling, it would take hours."""
    server.load("fill", keys=1_000_000, ttl=DAY_S)
    client("CONFIG", "SET", "notify-keyspace-events", "Ex")
    listener = server.connect()
    listener("SUBSCRIBE", "__keyevent@0__:expired")
    client("SET", "brief", 1, "PX", 100)
    assert listener.read() == [b"message", b"__keyevent@0__:expired", b"brief"]
    wait_until(lambda: client("DBSIZE") == 1_000_000, "the key to be reclaimed")
    assert client.info()["expired_keys"] == 1


@pytest.mark.usefixtures("either_expiry")
def test_a_script_may_read_keys_that_it_did_not_declare(client):
    """dragonflydb/dragonfly 782"""
    script = "return redis.call('get', 'k')"
    client("SET", "k", "v")
    assert client("EVAL", script, 0) == client("EVAL", script, 1, "other") == b"v"
    lapse(client, "k")
    assert client("EVAL", script, 0) is None


def test_a_slow_scan_does_not_hold_expired_keys(client):
    """redis/redis 15411"""
    client.pipeline(("SET", number, 1) for number in range(5000))
    calm, cursor = client.info()["used_memory"], 0
    for step in range(40):
        cursor = client("SCAN", cursor, "COUNT", 1)[0]
        client.pipeline(("SET", f"{step}:{number}", bytes(1000), "PX", 1) for number in range(1000))
        wait_until(lambda: client("DBSIZE") == 5000, "the expired keys to be reclaimed")
    assert cursor != b"0"
    wait_until(lambda: client.info()["used_memory"] < calm + 8 * MIB, "40 MB to be freed")


@pytest.mark.parametrize("maxmemory_mib", [4, 5, 6, 7])
def test_a_table_that_grows_near_maxmemory_sets_off_no_wave_of_evictions(client, maxmemory_mib):
    """redis/redis 2716. The limits span a doubling, so tables grow close to one of them."""
    client("CONFIG", "SET", "maxmemory", maxmemory_mib * MIB, "maxmemory-policy", "allkeys-lru")
    sizes, batch = [0], 500
    for first in range(0, maxmemory_mib * 45_000, batch):
        client("MSET", *(word for key in range(first, first + batch) for word in (key, 1)))
        sizes.append(client("DBSIZE"))
    assert client.info()["evicted_keys"] > 0
    assert max(before - after for before, after in zip(sizes, sizes[1:])) < max(sizes) / 20


@pytest.fixture
def shifted(start_mayfly, tmp_path):
    """A server, and a function that sets how many seconds its wall clock is off."""
    library, file = tmp_path / "clock.so", tmp_path / "shift"
    HERE.run("cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/e2e/shifted_clock.c")
    file.write_bytes(bytes(8))
    server = start_mayfly(cores=FOUR_CORES, wrapper=["env", f"LD_PRELOAD={library}"], env={
        "CLOCK_SHIFT_FILE": str(file), "ASAN_OPTIONS": "verify_asan_link_order=0"})
    with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 8) as shift:
        yield server, lambda seconds: struct.pack_into("q", shift, 0, seconds)


def test_deadlines_follow_the_system_clock(shifted):
    """valkey-io/valkey 4345: a clock derived from the TSC drifted away from the system's."""
    server, shift_clock = shifted
    client = server.connect()
    for ttl_s in (DAY_S, 2 * YEAR_S):
        client.pipeline(("SET", f"{ttl_s}:{number}", 1, "EX", ttl_s) for number in range(2000))

    shift_clock(-YEAR_S)
    wait_until(lambda: client("TTL", f"{DAY_S}:0") > YEAR_S, "the clock to go back")
    client("SET", "brief", 1, "PX", 20)
    wait_until(lambda: client("DBSIZE") == 4000, "a key set after the jump to be reclaimed")

    shift_clock(YEAR_S)
    wait_until(lambda: client("DBSIZE") == 2000, "the keys of a day to be reclaimed")
    assert YEAR_S - DAY_S < client("TTL", f"{2 * YEAR_S}:0") <= YEAR_S

    shift_clock(0)
    wait_until(lambda: client("TTL", f"{2 * YEAR_S}:0") > YEAR_S, "the clock to go back")
    assert client.pipeline([("GET", f"{DAY_S}:0"), ("DBSIZE",)]) == [None, 2000]
