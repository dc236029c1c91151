"""At maxmemory: throughput while every write evicts, and resident memory while values change shape.

A shift fills the memory with one shape, and then writes one and a half times as much of another.
The client is in Python, and sends batches of 256 KiB on four connections.
"""

import time

from driver import Figure
from rig import shapes
from rig.shapes import large, small, strings

ORDER = 44
MIB = 1 << 20
LIMIT_MIB = 100
LOADS = {"SET of new keys, 32 bytes": ("SET {key} {value}", 32, 64),
         "SET of new keys, 1 KB": ("SET {key} {value}", 1024, 16),
         "SET of new keys, 20 KB": ("SET {key} {value}", 20_000, 4),
         "HSET of new keys": ("HSET {number} field {value}", 32, 64)}
SHIFTS = [(small("hash"), strings(100)), (strings(100), small("zset")),
          (small("set"), strings(100_000)), (strings(100_000), large("hash")),
          (large("zset"), strings(6000)), (strings(6000), large("list"))]
SHIFT_FIGURES = [Figure("peak_mib", "peak resident beyond the empty server's, MiB", min),
                 Figure("mib_per_s", "requests taken, MiB/s", max)]


def evicting(bench, limit, command, value, depth):
    def job(server):
        server.load("fill", keys=limit // (value + 30), value=value)
        return server.load("load", "--command", command, keys=2 ** 31 - 1, value=value, depth=depth,
                           seconds=bench.options.seconds)
    return job


def shift(limit, old, new):
    def job(server):
        writer, empty = shapes.Writer(server), server.resident_bytes()
        writer.write(old, limit * 3 // 2)
        start = time.monotonic()
        size = len(writer.write(new, limit * 3 // 2)) * len(new.writes)
        return {"mib_per_s": size / MIB / (time.monotonic() - start),
                "peak_mib": (shapes.take_peak_bytes(server) - empty) / MIB}
    return job


def run(bench):
    limit = max(bench.scaled(LIMIT_MIB), 4) * MIB
    for name, load in LOADS.items():
        bench.compare(name, [Figure("ops_per_s", "ops/s", max)], evicting(bench, limit, *load),
                      maxmemory=limit, maxmemory_policy="allkeys-lru")
    for old, new in SHIFTS:
        bench.compare(f"shift from {old.name} to {new.name}", SHIFT_FIGURES, shift(limit, old, new),
                      maxmemory=limit, maxmemory_policy="allkeys-lru")
