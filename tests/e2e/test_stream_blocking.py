"""Blocking XREAD and XREADGROUP, with their clients spread over four cores."""

import pytest

import test_blocking
from rig import ReplyError, wait_until

pytestmark = pytest.mark.servers("xdp4")
block, blocked_count = test_blocking.block, test_blocking.blocked_count


def ids_in(reply):
    return [entry[0] for _, entries in reply for entry in entries]


def from_group(group, consumer, *options):
    return "XREADGROUP", "GROUP", group, consumer, "BLOCK", 0, *options, "STREAMS", "s", ">"


def test_every_reader_gets_the_entry_before_the_next_command(client, block):
    readers = [block("XREAD", "BLOCK", 0, "STREAMS", "other", "s", "$", "$") for _ in range(30)]
    ahead = block("XREAD", "BLOCK", 0, "STREAMS", "s", 5)
    client.pipeline([("XADD", "s", 1, "f", "v"), ("DEL", "s"), ("SET", "s", 1), ("DEL", "s"),
                     ("XADD", "s", 6, "f", "v")])
    assert [ids_in(reader.read()) for reader in readers] == [[b"1-0"]] * 30
    assert ids_in(ahead.read()) == [b"6-0"]


def test_each_group_serves_its_consumers_in_order_of_arrival(client, block):
    for group in "ab":
        client("XGROUP", "CREATE", "s", group, "$", "MKSTREAM")
    waiters = [block(*from_group(group, number, "COUNT", 1))
               for number in range(12) for group in "ab"]
    client.pipeline([("MULTI",), *(("XADD", "s", n, "f", "v") for n in range(1, 6)), ("EXEC",)])
    client.pipeline(("XADD", "s", n, "f", "v") for n in range(6, 13))
    assert [ids_in(waiter.read()) for waiter in waiters] == [
        [b"%d-0" % n] for n in range(1, 13) for _ in "ab"]


@pytest.mark.parametrize("words, error", [
    (("DEL", "s"), "NOGROUP"), (("XGROUP", "DESTROY", "s", "g"), "NOGROUP"),
    (("FLUSHALL",), "NOGROUP"), (("PEXPIRE", "s", 1), "NOGROUP"), (("SET", "s", 1), "WRONGTYPE")])
def test_consumers_learn_that_their_group_is_gone(client, block, words, error):
    client("XGROUP", "CREATE", "s", "g", "$", "MKSTREAM")
    waiters = [block(*from_group("g", number)) for number in range(5)]
    block("XREAD", "BLOCK", 0, "STREAMS", "s", "$")
    client(*words)
    for waiter in waiters:
        reply = waiter.read()
        assert isinstance(reply, ReplyError) and str(reply).startswith(error)
    wait_until(lambda: blocked_count(client) == 1, "only XREAD to be left")


def test_claim_waits_for_an_entry_to_be_idle_or_released(client, block):
    client.pipeline([("XADD", "s", 1, "f", "v"), ("XGROUP", "CREATE", "s", "g", 0),
                     from_group("g", "first")])
    [[_, [[claimed, _, idle_ms, deliveries]]]] = client(*from_group("g", "second", "CLAIM", 50))
    assert (claimed, deliveries) == (b"1-0", 1) and idle_ms >= 50
    block(*from_group("g", "plain"))
    patient = block(*from_group("g", "third", "CLAIM", 10**9))
    client("XNACK", "s", "g", "FAIL", "IDS", 1, 1)
    assert ids_in(patient.read()) == [b"1-0"]


def test_only_entries_break_a_watch(server, client):
    client.pipeline([("XADD", "s", 1, "f", "v"), ("WATCH", "s")])
    other = server.connect()
    other.pipeline([("XGROUP", "CREATE", "s", "g", 0), from_group("g", "c"), ("XACK", "s", "g", 1)])
    assert client.pipeline([("MULTI",), ("EXEC",), ("WATCH", "s")])[1] == []
    other("XADD", "s", 2, "f", "v")
    assert client.pipeline([("MULTI",), ("EXEC",)])[1] is None
