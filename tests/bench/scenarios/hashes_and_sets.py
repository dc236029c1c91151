"""Hashes, sets, bitmaps and HyperLogLogs: 50 connections at pipeline 16, and memory.

Small collections are picked at random among 50,000 keys; a large one has 500,000 members.
"""

import functools

from driver import MAYFLY, Figure
from rig import encode

ORDER = 30
VALUE = b"v" * 32
FIELDS = [b"field:%d" % number for number in range(100)]
PAIRS = [word for field in FIELDS for word in (field, VALUE)]
SMALL_KEYS, LARGE_MEMBERS, BATCH = 50_000, 500_000, 1000
DAY_S = 86_400


def names_of_keys(bench, count):
    """What the load tool puts in the place of {key}."""
    with bench.started(MAYFLY) as server:
        server.load("fill", keys=count)
        return server.connect()("KEYS", "*")


def small(verb, *words):
    return lambda names: ((verb, name, *words) for name in names)


def large(verb, *value):
    return lambda names: (
        (verb, "large", *(word for name in names[start:start + BATCH] for word in (name, *value)))
        for start in range(0, len(names), BATCH))


# What is stored, how many of it, and the requests to measure; those in a tuple go in turn.
GROUPS = {
    "hashes of 10": (small("HSET", *PAIRS[:20]), SMALL_KEYS, [
        "HGET {key} field:5", "HSET {key} field:5 {value}", "HINCRBY {key} count 1",
        "HGETALL {key}", f"HEXPIRE {{key}} {DAY_S} FIELDS 1 field:5"]),
    "hashes of 100": (small("HSET", *PAIRS), SMALL_KEYS // 10, [
        "HGET {key} field:50", "HSET {key} field:50 {value}"]),
    "large hash": (large("HSET", VALUE), LARGE_MEMBERS, [
        "HGET large {key}", "HSET large {key} {value}", f"HEXPIRE large {DAY_S} FIELDS 1 {{key}}"]),
    "sets of 10 integers": (small("SADD", *range(0, 1000, 100)), SMALL_KEYS, [
        "SISMEMBER {key} 500", "SMEMBERS {key}"]),
    "sets of 10 strings": (small("SADD", *FIELDS[:10]), SMALL_KEYS, [
        "SISMEMBER {key} field:5", ("SADD {key} new", "SREM {key} new"), "SRANDMEMBER {key} 3",
        "SUNION {key} absent"]),
    "two sets of 100 integers": (
        lambda names: [("SADD", "a", *range(100)), ("SADD", "b", *range(50, 150))], 2, [
            "SINTER a b", "SUNION a b", "SDIFFSTORE c a b"]),
    "large set": (large("SADD"), LARGE_MEMBERS, [
        "SISMEMBER large {key}", "SRANDMEMBER large", ("SADD large {number}", "SPOP large")]),
    "bitmaps of 128 bytes": (small("SETBIT", 1023, 1), SMALL_KEYS, [
        "GETBIT {key} 77", "BITFIELD {key} INCRBY u8 8 1", "BITCOUNT {key}"]),
    "large bitmap": (lambda names: [("SETBIT", "large", len(names), 1)], LARGE_MEMBERS, [
        ("SETBIT large {number} 1", "SETBIT large {number} 0"), "BITCOUNT large",
        "BITOP XOR result large result"]),
    "sparse HyperLogLogs": (small("PFADD", *FIELDS), SMALL_KEYS // 10, [
        "PFADD {key} {number}", "PFCOUNT {key}"]),
    "dense HyperLogLog": (large("PFADD"), LARGE_MEMBERS // 10, [
        "PFADD large {number}", "PFCOUNT large large"]),
}
MEMORY = Figure("bytes_each", "used memory a key or member, bytes", min)


def in_turn(load):
    return load if isinstance(load, tuple) else (load,)


def measure(server, requests, count, loads, seconds):
    client = server.connect()
    before = int(client.info("memory")["used_memory"])
    for start in range(0, len(requests), 50):
        client.send_raw(b"".join(requests[start:start + 50]))
        for _ in requests[start:start + 50]:
            client.read()
    client.close()
    used = int(server.connect().info("memory")["used_memory"]) - before
    figures = {MEMORY.name: used / count}
    for load in loads:
        options = [word for command in in_turn(load) for word in ("--command", command)]
        figures[str(load)] = server.load("load", *options, keys=count, depth=16,
                                         seconds=seconds)["ops_per_s"]
    return figures


def run(bench):
    for group, (fill, count, loads) in GROUPS.items():
        if not bench.wants(group):
            continue
        count = bench.scaled(count)
        figures = [Figure(str(load), ", ".join(command.split()[0] for command in in_turn(load)) +
                          " a second", max) for load in loads]
        requests = [encode(*words) for words in fill(names_of_keys(bench, count))]
        job = functools.partial(measure, requests=requests, count=count, loads=loads,
                                seconds=bench.options.seconds)
        bench.compare(group, [*figures, MEMORY] if count >= BATCH else figures, job)
