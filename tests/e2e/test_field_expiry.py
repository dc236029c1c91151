"""Deadlines of hashes' fields. Redis 7.0 lacks them, so the replies are fixed here: Redis 8's."""

import pytest

from rig import ReplyError, wait_until

pytestmark = pytest.mark.servers("xdp4")

FAR_S = 4_000_000_000
LATEST_MS = 2**46 - 1


@pytest.fixture(params=[512, 0], ids=["small", "large"])
def either_form(request, client):
    client("CONFIG", "SET", "hash-max-listpack-entries", request.param)


def expect(client, *steps):
    for command, reply in steps:
        assert client.pipeline([command.split()]) == [reply], command


@pytest.mark.usefixtures("either_form")
def test_deadlines_are_set_under_conditions_and_read_back(client):
    expect(client,
           ("HEXPIRE h 100 FIELDS 2 a b", [-2, -2]),
           ("HTTL h FIELDS 1 a", [-2]),
           ("HPERSIST h FIELDS 1 a", [-2]),
           ("HSET h a 1 b 2 c 3", 3),
           (f"HEXPIREAT h {FAR_S} XX FIELDS 2 a z", [0, -2]),
           (f"HEXPIREAT h {FAR_S} GT FIELDS 1 a", [0]),
           (f"HEXPIREAT h {FAR_S} NX FIELDS 2 a a", [1, 0]),
           (f"HEXPIREAT h {FAR_S} LT FIELDS 2 a b", [0, 1]),
           (f"HPEXPIREAT h {FAR_S}001 FIELDS 2 a c GT", [1, 0]),
           ("HPEXPIRETIME h FIELDS 4 a b c z", [FAR_S * 1000 + 1, FAR_S * 1000, -1, -2]),
           ("HEXPIRETIME h FIELDS 2 a b", [FAR_S + 1, FAR_S]),
           ("HPERSIST h FIELDS 3 b c z", [1, -1, -2]),
           (f"HPEXPIREAT h {LATEST_MS} FIELDS 1 b", [1]),
           ("HEXPIRE h 0 XX FIELDS 3 b b c", [2, -2, 0]),
           ("HEXPIRE h 1000 FIELDS 1 a", [1]),
           ("HPEXPIRE h 2000000 FIELDS 1 c", [1]),
           ("TTL h", -1))
    assert 900 < client("HTTL", "h", "FIELDS", 1, "a")[0] <= 1000
    assert 1_900_000 < client("HPTTL", "h", "FIELDS", 1, "c")[0] <= 2_000_000
    expect(client, ("HEXPIREAT h 1 FIELDS 2 a c", [2, 2]), ("EXISTS h", 0))


@pytest.mark.usefixtures("either_form")
def test_which_writes_keep_a_deadline(client):
    expect(client,
           (f"HSETEX h EXAT {FAR_S} FIELDS 5 a 1 b 2 c 3 d 4 e 5", 1),
           ("HSET h a 9", 0),
           ("HINCRBY h b 1000", 1002),
           ("HINCRBYFLOAT h c 0.5", b"3.5"),
           ("HSETEX h KEEPTTL FIELDS 2 d 9 new 9", 1),
           ("HSETEX h FIELDS 1 e 9", 1),
           ("COPY h copy", 1),
           ("RENAME copy h", "OK"),
           ("HEXPIRETIME h FIELDS 6 a b c d e new", [-1, FAR_S, FAR_S, FAR_S, -1, -1]))


@pytest.mark.usefixtures("either_form")
def test_getting_and_setting_with_deadlines(client):
    expect(client,
           ("HSETEX h FXX FIELDS 1 a 1", 0),
           ("HSETEX h PXAT 1 FIELDS 1 a 1", 1),
           ("HGETEX h EX 5 FIELDS 1 a", [None]),
           ("HGETDEL h FIELDS 1 a", [None]),
           ("EXISTS h", 0),
           ("HSETEX h FNX FIELDS 3 a 1 b 2 c 3", 1),
           ("HSETEX h FNX FIELDS 2 z 0 a 0", 0),
           ("HSETEX h FXX FIELDS 2 a 0 z 0", 0),
           (f"HGETEX h FIELDS 3 a b z EXAT {FAR_S}", [b"1", b"2", None]),
           ("HGETEX h FIELDS 1 a", [b"1"]),
           ("HGETEX h PERSIST FIELDS 1 b", [b"2"]),
           ("HEXPIRETIME h FIELDS 2 a b", [FAR_S, -1]),
           ("HGETEX h PX 0 FIELDS 2 a a", [b"1", None]),
           ("HSETEX h EX 0 FIELDS 1 b 5", 1),
           ("HGETDEL h FIELDS 3 b c c", [None, b"3", None]),
           ("EXISTS h", 0))


def test_bad_arguments_change_nothing(client):
    client("HSET", "h", "a", 1)
    client("SET", "string", 1)
    one_of = "Only one of EX, PX, EXAT, PXAT or {} arguments can be specified"
    expect(client, *((command, ReplyError(f"ERR {error}")) for command, error in [
        ("HEXPIRE h x FIELDS 1 a", "value is not an integer or out of range"),
        ("HEXPIRE h -1 FIELDS 1 a", "invalid expire time, must be >= 0"),
        (f"HEXPIRE h {2**63 - 1} FIELDS 1 a", "invalid expire time in 'hexpire' command"),
        (f"HPEXPIRE h {LATEST_MS} FIELDS 1 a", "invalid expire time in 'hpexpire' command"),
        (f"HSETEX h PXAT {LATEST_MS + 1} FIELDS 1 a 2", "invalid expire time in 'hsetex' command"),
        ("HEXPIRE h 9 FIELD 1 a", "unknown argument: FIELD"),
        ("HEXPIRE h 9 FIELDS 1 a b", "unknown argument: b"),
        ("HEXPIRE h 9 FIELDS 2 a", "wrong number of arguments"),
        ("HEXPIRE h 9 FIELDS 0 a", "Parameter `numFields` should be greater than 0"),
        ("HEXPIRE h 9 NX XX FIELDS 1 a", "Multiple condition flags specified"),
        ("HEXPIRE h 9 FIELDS 1 a FIELDS 1 a", "FIELDS keyword specified multiple times"),
        ("HEXPIRE h 9 NX FIELDS 1", "FIELDS requires at least numfields and one field argument"),
        ("HTTL h FIELD 1 a", "Mandatory argument FIELDS is missing or not at the right position"),
        ("HPERSIST h FIELDS 0 a", "Number of fields must be a positive integer"),
        ("HGETDEL h FIELDS 2 a", "The `numfields` parameter must match the number of arguments"),
        ("HGETEX h FIELDS x a", "invalid number of fields"),
        ("HGETEX h FIELDS 1 a EX", "missing expire time"),
        ("HGETEX h KEEPTTL FIELDS 1 a", "unknown argument: KEEPTTL"),
        ("HGETEX h EX 1 PERSIST FIELDS 1 a", one_of.format("PERSIST")),
        ("HSETEX h KEEPTTL EX 1 FIELDS 1 a 2", one_of.format("KEEPTTL")),
        ("HSETEX h FNX FXX FIELDS 1 a 2", "Only one of FXX or FNX arguments can be specified"),
        ("HSETEX h FIELDS 2 a 2 b", "wrong number of arguments")]))
    for command in ["HEXPIRE string 9", "HTTL string", "HPERSIST string", "HGETEX string",
                    "HGETDEL string"]:
        assert client.error(*command.split(), "FIELDS", 1, "a").startswith("WRONGTYPE")
    expect(client, ("HGETALL h", [b"a", b"1"]), ("HTTL h FIELDS 1 a", [-1]))


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("is_active", [1, 0], ids=["active", "lazy"])
@pytest.mark.parametrize("others", [[], ["lasting", 1]], ids=["alone", "beside another"])
def test_every_command_takes_an_expired_field_for_an_absent_one(client, is_active, others):
    commands = [command.split() for command in [
        "HGET f", "HMGET f lasting", "HEXISTS f", "HSTRLEN f", "HLEN", "HKEYS", "HVALS", "HGETALL",
        "HRANDFIELD", "HRANDFIELD 5", "HRANDFIELD -5 WITHVALUES", "HSCAN 0 COUNT 999",
        "HSET f 1", "HSETNX f 1", "HINCRBY f 1", "HINCRBYFLOAT f 1", "HDEL f", "HDEL lasting",
        "HEXPIRE 100 FIELDS 1 f", "HPERSIST FIELDS 1 f", "HTTL FIELDS 1 f", "HGETDEL FIELDS 1 f",
        "HGETEX PERSIST FIELDS 1 f", "HSETEX FXX FIELDS 1 f 1", "HSETEX KEEPTTL FIELDS 1 f 1",
        "EXISTS", "TYPE", "SADD m", "DEL"]]
    # More than one command removes in passing, and they expire first.
    crowd = [word for number in range(100) for word in (number, 0)]
    client("DEBUG", "SET-ACTIVE-EXPIRE", is_active)
    for number in range(len(commands)):
        if others:
            client.pipeline(("HSET", f"{kind}{number}", *others) for kind in ("dead", "absent"))
        client("HSETEX", f"dead{number}", "PX", 5, "FIELDS", 100, *crowd)
        client("HSETEX", f"dead{number}", "PX", 6, "FIELDS", 1, "f", 5)
    deadline_ms = client.now_ms() + 6
    wait_until(lambda: client.now_ms() > deadline_ms)
    for number, (verb, *words) in enumerate(commands):
        dead, absent = (client.pipeline([(verb, key, *words), ("HTTL", key, "FIELDS", 1, "f"),
                                         ("EXISTS", key)])
                        for key in (f"dead{number}", f"absent{number}"))
        assert dead == absent, verb


def test_expired_fields_are_reclaimed_by_active_expiry(client):
    def expired():
        return int(client.info("stats")["expired_subkeys"])

    before = expired()
    pairs = [word for number in range(20_000) for word in (number, "v")]
    client("HSET", "partly", "lasting", 1)
    for key in ("partly", "wholly"):
        client("HSETEX", key, "PX", 20, "FIELDS", len(pairs) // 2, *pairs)
    wait_until(lambda: expired() - before == len(pairs))
    expect(client, ("DBSIZE", 1), ("HGETALL partly", [b"lasting", b"1"]))
