"""DUMP and RESTORE, of keys and of libraries, against Redis's."""

import struct

import pytest

from persistence import FAR_MS, contents, run_all, samples

pytestmark = pytest.mark.servers("xdp4")


def sealed(content, version=10):
    body, checksum = content + struct.pack("<H", version), 0
    for byte in body:
        checksum ^= byte
        for _ in range(8):
            checksum = checksum >> 1 ^ (0x95AC9329AC4BC9B5 if checksum & 1 else 0)
    return body + struct.pack("<Q", checksum)


def copy_all(source, target):
    keys = source("KEYS", "*")
    run_all(target, [("FLUSHDB",), *(
        ("RESTORE", key, max(source("PEXPIRETIME", key), 0), source("DUMP", key), "ABSTTL")
        for key in keys), ("FUNCTION", "RESTORE", source("FUNCTION", "DUMP"), "FLUSH")])


def test_payloads_pass_to_and_from_redis(server, client, oracle):
    redis = oracle.connect()
    run_all(redis, [*samples.commands(), ("SELECT", 9), ("FLUSHDB",), ("SELECT", 0)])
    expected = contents(oracle)
    copy_all(redis, client)
    assert contents(server) == expected
    copy_all(client, redis)
    assert contents(oracle) == expected
    assert "already exists" in client.error("FUNCTION", "RESTORE", client("FUNCTION", "DUMP"))
    for each in (client, redis):
        each("FUNCTION", "FLUSH")


def test_options_and_errors_are_those_of_redis(client, oracle):
    good = sealed(b"\x00\x05value")
    commands = [("SET", "taken", 1), ("DUMP", "absent")]
    for key, *rest in [
            ("taken", 0, good), ("a", -1, good), ("a", "x", good), ("a", 0, good[:-1] + b"x"),
            ("a", 0, b"short"), ("a", 0, sealed(b"\x00\x05value", 99)),
            ("a", 0, sealed(b"\x00\x30value")), ("a", 0, sealed(b"\x63\x00")),
            ("a", 0, sealed(b"\x01\x00")), ("a", 0, sealed(b"\x02\x02\x01a\x01a")),
            ("a", 0, good, "IDLETIME", -1), ("a", 0, good, "FREQ", 256), ("a", 0, good, "FREQ"),
            ("a", 0, good, "FREQ", 1, "IDLETIME", 1), ("a", 1, good, "ABSTTL"),
            ("b", FAR_MS, good, "ABSTTL", "IDLETIME", 5), ("taken", 1, good, "ABSTTL", "REPLACE")]:
        commands += [("RESTORE", key, *rest), ("GET", key), ("PEXPIRETIME", key)]
    commands += [("FUNCTION", "RESTORE", good), ("FUNCTION", "RESTORE", good, "maybe"),
                 ("FUNCTION", "RESTORE", b"junk" * 5)]
    redis = oracle.connect()
    for dump in ("DUMP", "taken"), ("FUNCTION", "DUMP"):
        ours, theirs = (each.pipeline([commands[0], dump])[1] for each in (client, redis))
        assert ours == sealed(theirs[:-10])  # ten bytes hold the RDB version and a checksum
    assert client.pipeline(commands) == redis.pipeline(commands)
    assert "invalid expire time" in client.error("RESTORE", "a", 2**63 - 1, good)


@pytest.mark.parametrize("version, content, read, expected", [
    (3, b"\x09\x0e\x02\x01a\x01\x02bxx\x01c\x01\x00d\xff", ["HGETALL"], [b"a", b"b", b"c", b"d"]),
    (6, b"\x0a\x10\x10\0\0\0\x0d\0\0\0\x02\0\0\x01a\x03\xf6\xff", ["LRANGE", 0, -1], [b"a", b"5"]),
    (6, b"\x03\x02\x01a\x031.5\x01b\xff", ["ZRANGE", 0, -1, "WITHSCORES"],
     [b"b", b"-inf", b"a", b"1.5"]),
    (12, b"\x16\x01\x81" + struct.pack(">Q", FAR_MS) + b"\x01f\x01v",
     ["HPEXPIRETIME", "FIELDS", 1, "f"], [FAR_MS]),
    (80, b"\x16\x01\x01f\x01v" + struct.pack("<Q", FAR_MS),
     ["HPEXPIRETIME", "FIELDS", 1, "f"], [FAR_MS]),
], ids=["zipmap", "ziplist", "text scores", "type 22 of Redis", "type 22 of Valkey"])
def test_encodings_that_no_server_at_hand_writes(client, version, content, read, expected):
    assert client("RESTORE", "key", 0, sealed(content, version)) == "OK"
    assert client(read[0], "key", *read[1:]) == expected


def test_soft_times_survive_and_redis_passes_over_them(start, start_redis):
    soft = b"\x00\x05value\xfa\x0bmayfly-soft\x10" + struct.pack("<qq", FAR_MS - 5, 250)
    server = start()
    client = server.connect()
    run_all(client, [("RESTORE", "key", FAR_MS, sealed(soft), "ABSTTL"), ("SET", "plain", "value"),
                     ("DEBUG", "RELOAD")])
    assert client("DUMP", "key") == sealed(soft)
    assert client("DUMP", "plain") == sealed(b"\x00\x05value")
    redis = start_redis(dir=server.dir)
    assert contents(redis) == contents(server)
    assert redis.connect()("RESTORE", "copy", 0, sealed(soft)) == "OK"
