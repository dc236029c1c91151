"""Files in format version 1 load, whole, in every later release.

Mayfly 0.2.1 (commit 3d1c817) wrote the files in fixtures/format-1/, with default settings, after
ordinary commands had stored the data below. SAVE wrote redis0010.rdb, and redis0012.rdb once the
hashes with field TTLs had been added. Turning on `appendonly` then wrote the base in aof/, and the
commands in the comments of AOF_CHANGES wrote its increment.

Never write these files again or change what is expected of them. A new format gets a new folder.
"""

import hashlib
import shutil
import struct

import pytest

from persistence import contents
from rig import ROOT, Mayfly

FIXTURES = ROOT / "tests/e2e/persistence/fixtures/format-1"

NO_TTL = -1
YEAR_2090_MS = 3_786_912_000_000
YEAR_2100_MS = 4_102_444_800_000
YEAR_2200_MS = 7_258_118_400_000

LIBRARY = (b"#!lua name=first\n"
           b"redis.register_function('echo', function(keys, args) return args[1] end)")
LATER_LIBRARY = b"#!lua name=later\nredis.register_function('seven', function() return 7 end)"
INCOMPRESSIBLE = hashlib.shake_128(b"format 1").digest(300)


def numbered(prefix, count):
    return [b"%s%d" % (prefix, number) for number in range(count)]


# These four return an entry in the form that contents() uses.

def string(value, deadline_ms=NO_TTL):
    return "string", value, deadline_ms


def set_of(members, deadline_ms=NO_TTL):
    return "set", sorted(members), deadline_ms


def hash_of(fields, deadline_ms=NO_TTL, field_deadlines_ms=()):
    return "hash", sorted((name, value, dict(field_deadlines_ms).get(name, NO_TTL))
                          for name, value in fields.items()), deadline_ms


def zset(scores, deadline_ms=NO_TTL):
    return "zset", sorted(scores.items(), key=lambda pair: pair[::-1]), deadline_ms


LARGE_HASH = dict(zip(numbered(b"f", 520), numbered(b"", 520)))

RDB_10 = {
    "libraries": [LIBRARY],
    (0, b"plain"): string(b"hello"),
    (0, b"empty"): string(b""),
    (0, b""): string(b"the empty key"),
    (0, b"binary\0\r\n\xff"): string(b"\0\r\n\n\x1a\xff"),
    (0, b"int8"): string(b"-128"),
    (0, b"int16"): string(b"32767"),
    (0, b"int32"): string(b"-2147483648"),
    (0, b"int64"): string(b"9223372036854775807"),
    (0, b"leading zeros"): string(b"007"),
    (0, b"12345"): string(b"an integer as the key"),
    (0, b"compressed"): string(b"abc" * 100),
    (0, b"compressed, large"): string(b"0123456789" * 6000),
    (0, b"incompressible"): string(INCOMPRESSIBLE),
    (0, b"with ttl"): string(b"value", YEAR_2100_MS + 1),
    (0, b"fresh"): string(b"fresh value", YEAR_2100_MS),
    (0, b"stale"): string(b"stale value", YEAR_2100_MS),
    (0, b"soft ttl only"): string(b"no hard TTL"),
    (0, b"list"): ("list", [b"a", b"", b"-1", b"a"], YEAR_2100_MS + 2),
    (0, b"large list"): ("list", numbered(b"a rather long element of a list, ", 260), NO_TTL),
    (0, b"intset"): set_of([b"-70000", b"1", b"5000000000"]),
    (0, b"set"): set_of([b"a", b"b", b"3"], YEAR_2100_MS + 3),
    (0, b"large set"): set_of(numbered(b"m", 130)),
    (0, b"large set of integers"): set_of(numbered(b"", 520)),
    (0, b"hash"): hash_of({b"name": b"value", b"1": b"2", b"": b""}, YEAR_2100_MS + 4),
    (0, b"large hash"): hash_of({**LARGE_HASH, b"long": b"xy" * 100}),
    (0, b"zset"): zset({b"low": float("-inf"), b"a": 0.1, b"b": 0.1, b"tiny": 5e-324,
                        b"high": float("inf")}, YEAR_2200_MS),
    (0, b"large zset"): zset({b"m%d" % number: number / 7 - 9 for number in range(130)}),
    (1, b"plain"): string(b"in database 1"),
    (15, b"fresh"): string(b"in database 15", YEAR_2200_MS),
    (15, b"list"): ("list", [b"last"], NO_TTL),
}
RDB_12 = {
    **RDB_10,
    (0, b"field ttls"): hash_of({b"a": b"1", b"b": b"two", b"no ttl": b"3"}, YEAR_2200_MS,
                                {b"a": YEAR_2100_MS, b"b": YEAR_2090_MS + 5}),
    (1, b"large, field ttls"): hash_of(LARGE_HASH, NO_TTL, {
        b"f%d" % number: YEAR_2100_MS + number for number in range(0, 520, 3)}),
}
# None stands for a key that the increment deletes.
AOF_CHANGES = {
    # FUNCTION LOAD
    "libraries": [LIBRARY, LATER_LIBRARY],
    # MULTI, APPEND, INCRBY, DEL, RPUSH, LPOP, SELECT 1, SET, EXEC
    (0, b"plain"): string(b"hello, world"),
    (0, b"int16"): string(b"32770"),
    (0, b"empty"): None,
    (0, b"list"): ("list", [b"", b"-1", b"a", b"pushed"], YEAR_2100_MS + 2),
    (1, b"plain"): string(b"set in a transaction"),
    # SELECT 2, SET with PXAT and SOFT, then FETCH and FILL with PX and SOFT
    (2, b"fresh"): string(b"logged", YEAR_2200_MS),
    (2, b"filled"): string(b"recomputed", YEAR_2100_MS),
    # SELECT 0, EVAL of a script that calls SADD and SREM
    (0, b"set"): set_of([b"b", b"3", b"added"], YEAR_2100_MS + 3),
    # ZADD, HSETEX, HPERSIST, HPEXPIREAT, PERSIST, PEXPIREAT, RENAME
    (0, b"new zset"): zset({b"member": 1.5}),
    (0, b"field ttls"): hash_of({b"a": b"1", b"b": b"two", b"c": b"new", b"no ttl": b"3"},
                                YEAR_2200_MS, {b"b": YEAR_2100_MS + 6, b"c": YEAR_2100_MS + 7}),
    (0, b"with ttl"): string(b"value"),
    (0, b"int8"): string(b"-128", YEAR_2100_MS + 8),
    (0, b"12345"): None,
    (0, b"renamed"): string(b"an integer as the key"),
}
AOF = {key: entry for key, entry in {**RDB_12, **AOF_CHANGES}.items() if entry}

# For each key with a soft TTL: when it turns stale, how many milliseconds its recompute took, and
# the state that FETCH reports.
RDB_SOFT_TTLS = {
    (0, b"fresh"): (YEAR_2090_MS, 0, b"hit"),
    (0, b"stale"): (1_798_901_068_636, 0, b"refresh"),
    (0, b"soft ttl only"): (4_298_901_068_636, 0, b"hit"),
    (15, b"fresh"): (YEAR_2100_MS, 40, b"hit"),
}
AOF_SOFT_TTLS = {
    **RDB_SOFT_TTLS,
    (2, b"fresh"): (YEAR_2100_MS + 9, 0, b"hit"),
    (2, b"filled"): (YEAR_2090_MS, 40, b"hit"),
}

# Every file also has these two keys in database 0, one in each of the HyperLogLog's encodings.
HYPERLOGLOGS = {b"sparse hll": "sparse", b"dense hll": "dense"}
HYPERLOGLOG_MEMBERS = numbered(b"visitor ", 20)


def soft_ttl(client, db, key):
    """Returns the key's soft TTL in the form of RDB_SOFT_TTLS, or None. Only DUMP shows it."""
    client("SELECT", db)
    _, has_field, rest = client("DUMP", key).partition(b"mayfly-soft\x10")
    return (*struct.unpack_from("<qq", rest), client("FETCH", key)[0]) if has_field else None


def assert_holds(server, expected, soft_ttls):
    found, client = contents(server), server.connect()
    for key, encoding in HYPERLOGLOGS.items():
        assert found.pop((0, key))[::2] == ("string", NO_TTL)
        assert client("PFDEBUG", "ENCODING", key) == encoding
        assert client("PFCOUNT", key) == len(HYPERLOGLOG_MEMBERS)
        assert client("PFADD", key, *HYPERLOGLOG_MEMBERS) == 0
    assert found == expected
    assert client("FCALL", "echo", 0, "text") == b"text"
    assert {key: times for key in expected
            if key != "libraries" and (times := soft_ttl(client, *key))} == soft_ttls


@pytest.fixture
def mayfly(own):
    return own(Mayfly("kernel"))


@pytest.mark.parametrize("header, expected", [("REDIS0010", RDB_10), ("REDIS0012", RDB_12)],
                         ids=["REDIS0010", "REDIS0012"])
def test_a_snapshot_loads_whole(mayfly, header, expected):
    file = FIXTURES / f"{header.lower()}.rdb"
    assert file.read_bytes().startswith(header.encode())
    shutil.copy(file, mayfly.dir / "dump.rdb")
    assert_holds(mayfly.start(), expected, RDB_SOFT_TTLS)


def test_an_append_only_folder_loads_whole(mayfly):
    increment, = (FIXTURES / "aof").glob("*.incr.aof")
    for word in (b"MULTI", b"EXEC", b"SELECT", b"TOUCH", b"mayfly:soft"):
        assert b"\r\n%s\r\n" % word in increment.read_bytes()
    shutil.copytree(FIXTURES / "aof", mayfly.dir / "appendonlydir")
    assert_holds(mayfly.start(appendonly="yes", aof_load_truncated="no"), AOF, AOF_SOFT_TTLS)
    assert mayfly.connect()("FCALL", "seven", 0) == 7
