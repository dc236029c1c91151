"""MULTI, EXEC and WATCH across shards and cores."""

import random

import pytest

from rig import encode, in_parallel, wait_until

pytestmark = pytest.mark.servers("xdp4")


def transact(client, *commands):
    return client.pipeline([["MULTI"], *commands, ["EXEC"]])[-1]


def lapse(client, after_ms):
    deadline_ms = client.now_ms() + after_ms
    wait_until(lambda: client.now_ms() > deadline_ms)


def test_racing_transfers_keep_the_total(server, client):
    accounts = [f"account:{number}" for number in range(8)]
    client("MSET", *(word for account in accounts for word in (account, 100)))

    def work(number):
        draw, own, commands = random.Random(number), server.connect(), []
        for _ in range(600):
            source, target = draw.sample(accounts, 2)
            commands += [["MULTI"], ["DECRBY", source, 7], ["INCRBY", target, 7], ["EXEC"],
                         ["MGET", *accounts]]
        own.send_raw(b"".join(encode(*words) for words in commands))
        return {sum(map(int, view)) for view in [own.read() for _ in commands][4::5]}

    assert set().union(*in_parallel(work, range(8))) == {800}


def test_optimistic_increments_lose_nothing(server, client):
    def work(_):
        own, done = server.connect(), 0
        while done < 60:
            seen = own.pipeline([["WATCH", "counter"], ["GET", "counter"]])[1]
            done += transact(own, ["SET", "counter", int(seen or 0) + 1]) is not None

    in_parallel(work, range(6))
    assert client("GET", "counter") == b"360"


@pytest.mark.parametrize("active_expiry", [0, 1])
def test_expiry_aborts_but_a_key_that_had_expired_does_not(server, client, active_expiry):
    client("DEBUG", "SET-ACTIVE-EXPIRE", active_expiry)
    try:
        client.pipeline([["SET", "k", 1, "PX", 300], ["WATCH", "k"]])
        lapse(client, 300)
        assert transact(client, ["INCR", "k"]) is None
        for disturbance in (["PING"], ["GET", "k"], ["FLUSHALL"], ["SWAPDB", 0, 1]):
            client("SET", "k", 1, "PX", 1)
            lapse(client, 1)
            client("WATCH", "k")
            server.connect()(*disturbance)
            assert transact(client, ["INCR", "k"]) == [1]
    finally:
        client("DEBUG", "SET-ACTIVE-EXPIRE", 1)


@pytest.mark.parametrize("db, disturbance, aborts", [
    (0, ["FLUSHDB"], True), (0, ["FLUSHALL"], True), (0, ["SWAPDB", 0, 1], True),
    (1, ["SWAPDB", 0, 1], True), (1, ["FLUSHALL"], False), (1, ["SET", "k", 2], False)])
def test_whole_databases_touch_the_keys_that_they_change(server, client, db, disturbance, aborts):
    client.pipeline([["SET", "k", 1], ["SELECT", db], ["WATCH", "k"]])
    server.connect()(*disturbance)
    assert transact(client, ["PING"]) == (None if aborts else ["PONG"])


def test_at_maxmemory_only_a_transaction_that_writes_is_refused(server, client):
    reader = server.connect()
    client("SET", "ballast", "x" * 1_000_000)
    client.pipeline([["MULTI"], ["SET", "k", 1]])
    reader.pipeline([["MULTI"], ["GET", "k"]])
    server.connect()("CONFIG", "SET", "maxmemory", 1)
    assert client.error("EXEC").startswith("EXECABORT Transaction discarded because of: OOM")
    assert reader("EXEC") == [None]
    assert client.error("EXEC") == "ERR EXEC without MULTI"


def test_a_queue_past_its_limit_is_refused_whole(client):
    client("CONFIG", "SET", "client-query-buffer-limit", "1mb")
    replies = client.pipeline([["MULTI"], *[["SET", "k", "x" * 100_000]] * 15, ["EXEC"]])
    assert sum(str(reply).startswith("OOM the transaction") for reply in replies) == 1
    assert str(replies[-1]).startswith("EXECABORT")
    assert client("EXISTS", "k") == 0
