"""Blocking commands, with their clients spread over four cores."""

import collections
import socket
import struct

import pytest

from rig import ReplyError, encode, in_parallel, wait_until

pytestmark = pytest.mark.servers("xdp4")


def blocked_count(client):
    return client.info("clients")["blocked_clients"]


@pytest.fixture
def block(server, client):
    """Sends a command on a new connection, which it returns once the command waits."""
    def connect_and_block(*words, connection=None):
        before, waiter = blocked_count(client), connection or server.connect()
        waiter.send(*words)
        wait_until(lambda: blocked_count(client) > before, "the client to block")
        return waiter

    wait_until(lambda: blocked_count(client) == 0, "earlier clients to go")
    return connect_and_block


def test_waiters_are_served_in_order_of_arrival(client, block):
    waiters = [block("BLPOP", "other", "queue", 0) for _ in range(24)]
    assert client.pipeline([("RPUSH", "queue", *range(10)), ("LLEN", "queue")]) == [10, 0]
    assert blocked_count(client) == 14
    assert client.pipeline(("RPUSH", "queue", number) for number in range(10, 24)) == [1] * 14
    assert [waiter.read() for waiter in waiters] == [[b"queue", b"%d" % n] for n in range(24)]


def test_the_next_command_sees_a_whole_chain_of_moves_done(server, client, block):
    movers, other = [server.connect() for _ in range(6)], server.connect()
    for step in range(20):
        for at, mover in enumerate(movers):
            block("BLMOVE", at, at + 1, "LEFT", "RIGHT", 0, connection=mover)
        if step % 2:
            assert client.pipeline([("RPUSH", 0, step), ("LLEN", 6)]) == [1, step + 1]
        else:
            client("RPUSH", 0, step)
            assert other("LLEN", 6) == step + 1
        assert [mover.read() for mover in movers] == [b"%d" % step] * 6


@pytest.mark.parametrize("commands", [
    [("RPUSH", "source", 1), ("RENAME", "source", "key")],
    [("RPUSH", "source", 1), ("COPY", "source", "key")],
    [("RPUSH", "source", 1), ("SORT", "source", "STORE", "key")],
    [("SELECT", 1), ("RPUSH", "key", 1), ("MOVE", "key", 0), ("SELECT", 0)],
    [("SELECT", 1), ("RPUSH", "key", 1), ("SELECT", 0), ("SWAPDB", 0, 1)],
    [("MULTI",), ("RPUSH", "key", 0), ("LPOP", "key"), ("RPUSH", "key", 1), ("EXEC",)],
    [("EVAL", "redis.call('rpush', 'key', 0); redis.call('lset', 'key', 0, 1)", 0)],
    [("SET", "key", 0), ("FLUSHALL",), ("ZADD", "key", 0, 0), ("DEL", "key"), ("LPUSH", "key", 1)],
], ids=["rename", "copy", "sort", "move", "swapdb", "multi", "script", "other types"])
def test_whatever_makes_the_list_wakes_its_waiter(client, block, commands):
    waiter = block("BRPOP", "key", 0)
    *replies, exists = client.pipeline([*commands, ("EXISTS", "key")])
    assert not any(isinstance(reply, ReplyError) for reply in replies)
    assert (exists, waiter.read()) == (0, [b"key", b"1"])


def test_each_type_has_its_own_queue(client, block):
    for_list, for_set = block("BLPOP", "key", 0), block("BZMPOP", 0, 1, "key", "MAX", "COUNT", 2)
    client("ZADD", "key", 1, "a", 2, "b")
    assert for_set.read() == [b"key", [[b"b", b"2"], [b"a", b"1"]]]
    client("LPUSH", "key", "x")
    assert for_list.read() == [b"key", b"x"]


def test_a_move_to_another_type_fails_and_leaves_the_element_to_the_next(client, block):
    client("SET", "string", 1)
    first, second = block("BRPOPLPUSH", "key", "string", 0), block("BRPOPLPUSH", "key", "list", 0)
    client("RPUSH", "key", "x")
    assert str(first.read()).startswith("WRONGTYPE")
    assert (second.read(), client("LRANGE", "list", 0, -1)) == (b"x", [b"x"])


def test_a_nested_call_never_waits(client):
    assert client.pipeline([("MULTI",), ("BLPOP", "a", 0), ("BLMOVE", "a", "b", "LEFT", "LEFT", 0),
                            ("BZPOPMIN", "a", 0), ("EXEC",)])[-1] == [None] * 3
    assert client("EVAL", "return redis.call('blpop', KEYS[1], 0)", 1, "a") is None


@pytest.mark.parametrize("how", ["close", "reset", "kill"])
def test_a_client_that_has_gone_takes_nothing(server, client, block, how):
    waiter = server.connect()
    number = waiter("CLIENT", "ID")
    block("BLPOP", "key", 0, connection=waiter)
    if how == "kill":
        client("CLIENT", "KILL", "ID", number)
    else:
        waiter.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER,
                                 struct.pack("ii", how == "reset", 0))
        waiter.close()
        wait_until(lambda: blocked_count(client) == 0, "the server to notice")
    assert client.pipeline([("RPUSH", "key", "x"), ("LLEN", "key")]) == [1, 1]


def test_client_unblock(server, client, block):
    waiter = server.connect()
    number = waiter("CLIENT", "ID")
    assert client("CLIENT", "UNBLOCK", number) == 0
    block("BLPOP", "key", 0, connection=waiter)
    assert b"flags=b" in client("CLIENT", "LIST", "ID", number)
    assert (client("CLIENT", "UNBLOCK", 0), client("CLIENT", "UNBLOCK", number)) == (0, 1)
    assert waiter.read() is None
    block("BZPOPMIN", "key", 0, connection=waiter)
    assert client("CLIENT", "UNBLOCK", number, "ERROR") == 1
    assert str(waiter.read()) == "UNBLOCKED client unblocked via CLIENT UNBLOCK"
    assert (waiter("PING"), blocked_count(client)) == ("PONG", 0)


def test_no_element_is_lost_or_doubled_under_load(server, client):
    """Without a timeout a lost wake-up would hang; with a tiny one, timeouts race the pushes."""
    per_producer, queues = 600, ["a", "b"]

    def produce(number):
        connection = server.connect()
        for first in range(0, per_producer, 3):
            connection.pipeline(("RPUSH", ["a", "b", "staging"][step % 3], f"{number}:{step}")
                                for step in range(first, first + 3))

    def move(timeout):
        connection, moved = server.connect(), 0
        while moved < per_producer // 2:
            moved += connection("BLMOVE", "staging", "b", "LEFT", "RIGHT", timeout) is not None

    def consume(timeout):
        connection, taken = server.connect(), []
        while len(taken) < per_producer // 2:
            taken += (connection("BLPOP", *queues, timeout) or [])[1:]
        return taken

    jobs = [*((consume, timeout) for timeout in [0, 0.001] * 3), (move, 0), (move, 0.001),
            *((produce, number) for number in range(3))]
    results = in_parallel(lambda job: job[0](job[1]), jobs)
    assert collections.Counter(element for taken in results[:6] for element in taken) == {
        b"%d:%d" % (number, step): 1 for number in range(3) for step in range(per_producer)}
    assert (client("DBSIZE"), client.info("clients")["total_blocking_keys"]) == (0, 0)


def test_requests_behind_a_blocked_one_keep_their_order(server, client):
    waiter = server.connect()
    waiter.send_raw(encode("PING") + encode("BLPOP", "key", 0) + encode("LPOP", "key"))
    assert waiter.read() == "PONG" and waiter.is_silent()
    client("RPUSH", "key", 1, 2)
    assert (waiter.read(), waiter.read()) == ([b"key", b"1"], b"2")


def test_a_key_that_is_named_very_often_is_waited_for_once(client, block):
    """With a place for each, leaving them would take a core minutes."""
    first, second = block("BLPOP", *["queue"] * 400_000, 0), block("BLPOP", "queue", "queue", 0)
    assert client.pipeline([("RPUSH", "queue", "a", "b", "c"), ("LLEN", "queue")]) == [3, 1]
    assert (first.read(), second.read()) == ([b"queue", b"a"], [b"queue", b"b"])
    assert client.info("clients")["total_blocking_keys"] == 0
