"""Resident bytes for each hash, set and sorted set by shape, and for each element of large ones.

A collection is written whole by one command, and has no TTL, which would cost the peers more and
Mayfly 4 bytes. Each shape has a fresh server, and its figure is the growth after a first few
megabytes. Mayfly takes memory 2 MiB at a time, and what it has yet to use of that is left out.
"""

import itertools
import random
import time

from driver import Figure
from rig import encode, shapes

ORDER = 12
BYTES_PER_SHAPE = 24 << 20
BATCH_BYTES = 65536
WARMING_BATCHES = 32
SETTLE_S = 0.1
COUNTS = (1, 4, 16, 50, 100, 128, 200, 500)
MEMBERS = {"integer": lambda number: 1000 + 7 * number,
           "short": lambda number: f"item:{number:03}",
           "60-byte": lambda number: f"item:{number}".ljust(60, "x")}
SCORES = {"integer": lambda number: number,
          "timestamp": lambda number: 1_800_000_000_000 + 977 * number,
          "fractional": lambda number: repr(1000 * random.Random(number).random())}
KINDS = {"hash": ("HSET", lambda member, number: (member(number), member(number + 1))),
         "set": ("SADD", lambda member, number: (member(number),)),
         **{f"sorted set, {name} scores": (
             "ZADD", lambda member, number, score=score: (score(number), member(number)))
            for name, score in SCORES.items()}}
LARGE = {"hash": lambda name: ("HSET", "large hash", name, "v" * 32),
         "set": lambda name: ("SADD", "large set", name),
         "sorted set": lambda name: ("ZADD", "large zset", int(name[-3:]), name)}


def held_bytes(server):
    server.connect()("MEMORY", "PURGE")
    time.sleep(SETTLE_S)
    return server.resident_bytes() - server.connect().info().get("mem_heap_spare", 0)


def growth_for_each(batch, batches, count):
    def job(server):
        writer = shapes.Writer(server)
        writer.send(batch, range(WARMING_BATCHES))
        before = held_bytes(server)
        writer.send(batch, range(WARMING_BATCHES, WARMING_BATCHES + batches))
        return {"bytes": (held_bytes(server) - before) / batches / count}
    return job


def small_ones(bench, kind, member, count):
    command, words_for = KINDS[kind]
    words = [word for number in range(count) for word in words_for(member, number)]
    size = 40 + sum(len(str(word)) for word in words)
    keys = [f"key{shapes.MARK}:{number:04}" for number in range(BATCH_BYTES // size)]
    batch = b"".join(encode(command, key, *words) for key in keys)
    return growth_for_each(batch, bench.scaled(BYTES_PER_SHAPE // BATCH_BYTES), len(keys))


def large_one(bench, kind):
    batch = b"".join(encode(*LARGE[kind](f"m{shapes.MARK}:00{number:04}"))
                     for number in range(1000))
    return growth_for_each(batch, bench.scaled(1500), 1000)


def run(bench):
    for kind, name, count in itertools.product(KINDS, MEMBERS, COUNTS):
        bench.compare(f"{kind}, {count} {name} members", [Figure("bytes", "bytes", min)],
                      small_ones(bench, kind, MEMBERS[name], count))
    for kind in LARGE:
        bench.compare(f"one large {kind}", [Figure("bytes", "bytes an element", min)],
                      large_one(bench, kind))
