"""Resident bytes for each hash, set and sorted set by shape, and for each element of large ones.

A collection is written whole by one command. One server of each kind takes all the shapes of a
type in turn and keeps them, so a figure is the growth from one shape. Mayfly takes memory
2 MiB at a time, and what it has yet to use of that is left out.
"""

import itertools
import random
import time

from driver import Figure
from rig import encode, shapes

ORDER = 12
BYTES_PER_SHAPE = 24 << 20
SETTLE_S = 0.1
COUNTS = (1, 4, 16, 50, 100, 128)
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
    return server.resident_bytes() - server.connect().info().get("mem_heap_spare", 0)


def growth(server, writer, batch, batches):
    before = held_bytes(server)
    writer.send(batch, range(batches))
    time.sleep(SETTLE_S)
    return held_bytes(server) - before


def small_ones(bench, kind, has_ttl):
    command, words_for = KINDS[kind]

    def job(server):
        writer, figures = shapes.Writer(server), {}
        for shape, (name, count) in enumerate(itertools.product(MEMBERS, COUNTS)):
            words = [word for number in range(count) for word in words_for(MEMBERS[name], number)]
            size = 40 + sum(len(str(word)) for word in words)
            keys = [f"{shape:02}:{shapes.MARK}:{number:04}" for number in range(65536 // size)]
            batch = b"".join(encode(command, key, *words) + encode("EXPIRE", key, 3600) * has_ttl
                             for key in keys)
            batches = bench.scaled(BYTES_PER_SHAPE // 65536)
            grown = growth(server, writer, batch, batches)
            figures[f"{count} {name}"] = grown / batches / len(keys)
        return figures
    return job


def large_one(bench, kind):
    def job(server):
        batch = b"".join(encode(*LARGE[kind](f"m{shapes.MARK}:00{number:04}"))
                         for number in range(1000))
        writer, batches = shapes.Writer(server), bench.scaled(1500)
        return {"element": growth(server, writer, batch, batches) / batches / 1000}
    return job


def run(bench):
    figures = [Figure(f"{count} {name}", f"{count} {name} members, bytes", min)
               for name, count in itertools.product(MEMBERS, COUNTS)]
    for kind, has_ttl in itertools.product(KINDS, (False, True)):
        bench.compare(kind + ", with a TTL" * has_ttl, figures, small_ones(bench, kind, has_ttl))
    for kind in LARGE:
        bench.compare(f"one large {kind}", [Figure("element", "bytes an element", min)],
                      large_one(bench, kind))
