"""Past a limit, or out of memory or connections, the server refuses and then recovers."""

import contextlib
import pathlib
import re
import resource

import pytest

from rig import ReplyError, encode, wait_until

MIB = 1 << 20
ROOM = 192 * MIB
MAY_FAIL = "allocator_may_return_null=1"


@pytest.fixture
def capped(start_mayfly):
    """A server that can map only ROOM more than it has, so that malloc itself fails beyond."""
    server = start_mayfly(maxmemory=0, maxmemory_clients="32mb", lua_memory_limit="32mb", env={
        "ASAN_OPTIONS": f"{MAY_FAIL}:quarantine_size_mb=1", "TSAN_OPTIONS": MAY_FAIL})
    server.connect()("EVAL", "return 1", 0)
    status = pathlib.Path(f"/proc/{server.pid}/status").read_text()
    cap = 1024 * int(re.search(r"VmSize:\s*(\d+)", status)[1]) + ROOM
    resource.prlimit(server.pid, resource.RLIMIT_AS, (cap, resource.RLIM_INFINITY))
    yield server
    resource.prlimit(server.pid, resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)


def held_bytes(client):
    return client.info("memory")["mem_clients_normal"]


def test_declared_lengths_reserve_nothing_and_excessive_ones_are_refused_unseen(capped):
    client = capped.connect()
    before = held_bytes(client)
    waiting = [capped.connect() for _ in range(50)]
    for each in waiting:
        each.send_raw(b"PING\r\n*16777216\r\n$3\r\nSET\r\n$536870912\r\nabc")
        assert each.read() == "PONG"
    assert held_bytes(client) - before < MIB

    client("CONFIG", "SET", "client-query-buffer-limit", "2mb")
    for start, error in [(b"*16777217\r\n", b"invalid multibulk length"),
                         (b"*1\r\n$536870913\r\n", b"invalid bulk length"),
                         (b"*1\r\n$3000000\r\n", b"longer than client-query-buffer-limit")]:
        offender = capped.connect()
        offender.send_raw(start)
        assert error in offender.read_to_end()
    assert client("PING") == "PONG"


def test_a_short_request_cannot_ask_for_unbounded_work(capped):
    client = capped.connect()
    client("SADD", "set", "x" * 10_000)
    client("SET", "text", "x" * 15_000)
    client("RPUSH", "list", *["text"] * 10_000)
    for request, error in [
        (("SRANDMEMBER", "set", -10**6), "the reply is too large"),
        (("MGET", *["text"] * 100_000), "the reply is too large"),
        (("SORT", "list", "BY", "nosort", "GET", "*"), "the reply is too large"),
        (("LCS", "text", "text"), "transient memory for LCS exceeds"),
        (("SETRANGE", "text", 2**29, "x"), "exceeds maximum allowed size"),
        (("SETBIT", "text", 2**32, 1), "out of range"),
        (("EVAL", "return string.rep('x', 2^30)", 0), "not enough memory"),
        (("EVAL", "local t = {'x'} for i = 1, 60 do t = {t, t} end return t", 0), "too large"),
        (("CONFIG", "GET", *["*" * 4000] * 20), "64 KiB in all"),
        (("CLIENT", "LIST", "ID", *range(1, 1026)), "at most 1024"),
    ]:
        assert error in client.error(*request), request[0]
    assert client("STRLEN", "text") == 15_000


def test_clients_that_hoard_replies_share_one_limit(capped):
    client = capped.connect()
    client("RPUSH", "list", *[b"x" * 10_000] * 600)
    hoarders = [capped.connect() for _ in range(60)]
    for hoarder in hoarders:
        hoarder.send_raw(encode("LRANGE", "list", 0, -1) * 10)
    wait_until(lambda: client.info("stats")["evicted_clients"], "a hoarder to be evicted")
    assert held_bytes(client) < 64 * MIB and "reached maxmemory-clients" in capped.log()
    assert client("LLEN", "list") == 600
    for hoarder in hoarders:
        hoarder.close()
    wait_until(lambda: held_bytes(client) < 8 * MIB, "their buffers to be freed")
    assert len(client("LRANGE", "list", 0, -1)) == 600


@pytest.mark.parametrize("device", ["af_xdp", "kernel"])
def test_a_pipeline_sent_before_it_is_read_is_served_or_closed(start_mayfly, device):
    server = start_mayfly(device)
    client, writer, value = server.connect(), server.connect(), b"v" * 100_000
    client("SET", "k", value)
    pipeline = encode("GET", "k") * 300 + encode("ECHO", value) * 300
    writer.send_raw(pipeline)
    assert all(writer.read() == value for _ in range(600))

    client("CONFIG", "SET", "maxmemory-clients", "8mb")
    with pytest.raises(ConnectionError):
        writer.send_raw(pipeline * 2)
    assert "reached maxmemory-clients" in server.log()


def test_when_malloc_fails_writes_are_refused_until_there_is_room(capped):
    client = capped.connect()
    stored = 0
    with pytest.raises(ReplyError, match="^OOM"):
        while stored < 100:
            client("SETRANGE", stored, 8 * MIB, stored)
            stored += 1
    assert client("DBSIZE") == stored > 0
    assert all(int(client("GETRANGE", key, 8 * MIB, -1)) == key for key in range(stored))
    client("FLUSHALL")
    wait_until(lambda: client.pipeline([("SETRANGE", "again", 8 * MIB, "x")]) == [8 * MIB + 1],
               "room")


@pytest.mark.parametrize("device", ["af_xdp", "kernel"])
def test_past_maxclients_new_clients_are_refused_until_others_leave(start_mayfly, device):
    server = start_mayfly(device, maxclients=5)
    with contextlib.ExitStack() as leaving:
        first = server.connect()
        others = [leaving.enter_context(server.connect()) for _ in range(4)]
        assert all(each("PING") == "PONG" for each in [first, *others])
        assert server.connect().read_to_end() == b"-ERR max number of clients reached\r\n"
        assert first.info("stats")["rejected_connections"] == 1
    wait_until(lambda: first.info("clients")["connected_clients"] == 1, "the others to leave")
    assert server.connect()("PING") == "PONG"
