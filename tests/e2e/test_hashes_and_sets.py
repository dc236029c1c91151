"""What a comparison with Redis cannot show of hashes and sets: chance, cursors, limits, races."""

import collections

import pytest

from rig import in_parallel

pytestmark = pytest.mark.servers("xdp4")

Kind = collections.namedtuple("Kind", "add value remove sample scan")
HASH = Kind("HSET", ["v"], "HDEL", "HRANDFIELD", "HSCAN")
SET = Kind("SADD", [], "SREM", "SRANDMEMBER", "SSCAN")
either_kind = pytest.mark.parametrize("kind", [HASH, SET], ids=["hash", "set"])


def names(prefix, count):
    return [b"%s%d" % (prefix, number) for number in range(count)]


def add(client, kind, members, key="k"):
    return client(kind.add, key, *(word for name in members for word in (name, *kind.value)))


@either_kind
@pytest.mark.parametrize("prefix, size", [(b"", 40), (b"m", 40), (b"m" * 70, 40)],
                         ids=["integers", "small", "large"])
def test_samples_are_fair_and_distinct(client, kind, prefix, size):
    members = names(prefix, size)
    add(client, kind, members)
    for count in (1, 4, 25, -25):
        samples = client.pipeline([(kind.sample, "k", count)] * (size * 200 // abs(count)))
        assert {len(sample if count < 0 else set(sample)) for sample in samples} == {abs(count)}
        times = collections.Counter(name for sample in samples for name in sample)
        assert sorted(times) == sorted(members)
        assert 50 < min(times.values()) and max(times.values()) < 400


@pytest.mark.parametrize("prefix, size", [(b"", 100), (b"m", 100), (b"m", 1000)])
def test_popping_gives_each_member_once(client, prefix, size):
    members = names(prefix, size)
    add(client, SET, members)
    popped = [client("SPOP", "k"), *client("SPOP", "k", size - 10), *client("SPOP", "k", 99)]
    assert sorted(popped) == sorted(members) and popped != members
    assert client("EXISTS", "k") == 0


@either_kind
def test_a_sample_that_no_reply_can_hold_is_refused(client, kind):
    add(client, kind, ["a"])
    for count in (-10**9, -2**63 + 1):
        assert client.error(kind.sample, "k", count) == "ERR value is out of range"


@either_kind
def test_a_scan_misses_nothing_while_the_table_grows_and_shrinks(client, kind):
    lasting, passing = names(b"lasting", 1000), names(b"passing", 20_000)
    add(client, kind, lasting)
    seen, cursor, calls = set(), 0, 0
    while cursor != b"0":
        cursor, found = client(kind.scan, "k", cursor, "COUNT", 50,
                               *(["NOVALUES"] if kind is HASH else []))
        assert len(found) < 100
        seen.update(found)
        calls += 1
        if calls == 5:
            add(client, kind, passing)
        elif calls == 100:
            client(kind.remove, "k", *passing)
    assert calls > 100 and seen >= set(lasting)


def test_the_thresholds_answer_to_their_old_names(client):
    client("CONFIG", "SET", "hash-max-ziplist-entries", 2, "hash-max-ziplist-value", 3)
    for key, words, encoding in [("a", [1, 1, 2, "abc"], b"listpack"),
                                 ("b", [1, 1, 2, 2, 3, 3], b"hashtable"),
                                 ("c", [1, "abcd"], b"hashtable")]:
        client("HSET", key, *words)
        assert client("OBJECT", "ENCODING", key) == encoding


def test_racing_cores_lose_no_change_and_see_no_half_move(server, client):
    members = names(b"m", 300)
    add(client, SET, members, "left")

    def race(number):
        own = server.connect()
        source, destination = ("left", "right") if number % 2 else ("right", "left")
        replies = own.pipeline(words for member in members for words in [
            ("SMOVE", source, destination, member), ("HINCRBY", "h", member, 1),
            ("BITFIELD", "bits", "INCRBY", "u32", 0, 1), ("SINTERCARD", 2, "left", "right")])
        assert set(replies[3::4]) == {0}

    in_parallel(race, range(8))
    assert sorted(client("SUNION", "left", "right")) == sorted(members)
    assert client("HVALS", "h") == [b"8"] * len(members)
    assert client("BITFIELD_RO", "bits", "GET", "u32", 0) == [8 * len(members)]
