"""Lists, sorted sets and SORT: what the differential test cannot reach with Redis 7.0."""

import pytest

from rig import wait_until

pytestmark = pytest.mark.servers("xdp4")
MIB = 2**20


def test_a_list_of_a_million_items_lapses_in_the_background(client):
    """redis/redis 4453"""
    calm = client.info()
    client.pipeline(("RPUSH", "part", *(f"element:{number:020}" for number in range(1000)))
                    for _ in range(10))
    client("SORT", "part", "BY", "nosort", *["GET", "#"] * 100, "STORE", "long")
    assert client("LLEN", "long") == 1_000_000
    assert client.info()["used_memory"] > calm["used_memory"] + 25 * MIB
    client("PEXPIRE", "long", 1)
    wait_until(lambda: client.info()["lazyfreed_objects"] > calm["lazyfreed_objects"])
    wait_until(lambda: client.info()["used_memory"] < calm["used_memory"] + 8 * MIB)
    assert client("EXISTS", "long") == 0


@pytest.mark.parametrize("padding", ["", "x" * 100], ids=["compact", "large"])
def test_scores_come_back_as_redis_7_2_writes_them(server, client, padding):
    scores = ["-inf", "-1.7976931348623157e+308", "-0.1", "5e-324", "0.30000000000000004", "1.1",
              "1700000000.123456", "9007199254740992", "1e+22", "inf"]
    client("ZADD", "key", *(word for score in scores for word in (score, padding + score)))
    assert client("ZRANGE", "key", 0, -1, "WITHSCORES")[1::2] == [each.encode() for each in scores]
    modern = server.connect(protocol=3)
    assert modern("ZRANK", "key", padding + "-0.1", "WITHSCORE") == [2, -0.1]
    assert modern("ZREVRANK", "key", "absent", "WITHSCORE") is None
    assert sorted(score for _, score in modern("ZRANDMEMBER", "key", 99, "WITHSCORES")) == list(
        map(float, scores))


def test_thresholds_go_by_their_old_names_too(client):
    client("CONFIG", "SET", "list-max-ziplist-size", 2, "zset-max-ziplist-entries", 2,
           "zset-max-ziplist-value", 3)
    encodings = []
    for words in [("RPUSH", "l", 1, 2), ("RPUSH", "l", 3), ("LTRIM", "l", 0, 0),
                  ("ZADD", "z", 1, "a", 2, "b"), ("ZADD", "z", 3, "c"), ("ZADD", "y", 1, "long")]:
        client(*words)
        encodings.append(client("OBJECT", "ENCODING", words[1]).decode())
    assert encodings == "listpack quicklist listpack listpack skiplist skiplist".split()


def test_a_scan_of_a_changing_sorted_set_misses_no_permanent_member(client):
    client("ZADD", "key", *(word for number in range(1000) for word in (number, number)))
    cursor, seen, added = 0, set(), 0
    while cursor != b"0":
        cursor, found = client("ZSCAN", "key", cursor, "COUNT", 50)
        seen.update(found[::2])
        client("ZADD", "key", *(word for n in range(added, added + 40) for word in (-1, f"new{n}")))
        added += 40
    assert seen >= {b"%d" % number for number in range(1000)}


def test_sort_by_texts_in_other_keys(client):
    client("RPUSH", "ids", 1, 2, 3, 4, 5)
    client("MSET", "name:1", "b", "name:2", "a" * 5000, "name:4", "b", "name:5", 10)
    assert client("SORT", "ids", "BY", "name:*", "ALPHA") == [b"3", b"5", b"2", b"1", b"4"]
    assert client("SORT_RO", "ids", "BY", "name:*", "ALPHA", "DESC", "LIMIT", 0, 2) == [b"1", b"4"]


def test_sort_finds_no_expired_key_or_field(client):
    client.pipeline([("DEBUG", "SET-ACTIVE-EXPIRE", 0), ("RPUSH", "ids", 1),
                     ("SET", "name:1", "dead", "PX", 1), ("HSET", "user:1", "a", "dead", "b", "b"),
                     ("HPEXPIRE", "user:1", 1, "FIELDS", 1, "a")])
    deadline_ms = client.now_ms() + 1
    wait_until(lambda: client.now_ms() > deadline_ms)
    found = client("SORT", "ids", "GET", "name:*", "GET", "user:*->a", "GET", "user:*->b")
    client("DEBUG", "SET-ACTIVE-EXPIRE", 1)
    assert found == [None, None, b"b"]


def test_sort_store_cannot_outgrow_maxmemory(client):
    client.pipeline([("RPUSH", "ids", *[1] * 1000), ("SET", "big:1", bytes(MIB))])
    client("CONFIG", "SET", "maxmemory", 20 * MIB)
    assert client.error("SORT", "ids", "GET", "big:*", "STORE", "copy").startswith("OOM")
    assert client("EXISTS", "copy") == 0
