"""Bitmaps and HyperLogLogs, small and large: 50 connections at pipeline 16."""

from workloads import compare, workload

ORDER = 30
SMALL_BITMAPS = {"keys": 50_000}, "SETBIT {key} 1023 1"
LARGE_BITMAP = {"keys": 1, "members": 500_000}, "SETBIT {key} {index} 1"
SPARSE = {"keys": 5000, "members": 100}, "PFADD {key} {member}"
DENSE = {"keys": 10, "members": 50_000}, "PFADD {key} {member}"
WORKLOADS = {
    "GETBIT, 128 bytes": (*SMALL_BITMAPS, "GETBIT {key} 77"),
    "BITFIELD, 128 bytes": (*SMALL_BITMAPS, "BITFIELD {key} INCRBY u8 8 1"),
    "BITCOUNT, 128 bytes": (*SMALL_BITMAPS, "BITCOUNT {key}"),
    "SETBIT, 62 KB": (*LARGE_BITMAP, "SETBIT {key} {index} 0", "SETBIT {key} {index} 1"),
    "BITCOUNT, 62 KB": (*LARGE_BITMAP, "BITCOUNT {key}"),
    "BITOP, 62 KB": (*LARGE_BITMAP, "BITOP XOR result {key} result"),
    "PFADD, sparse": (*SPARSE, "PFADD {key} {member}"),
    "PFCOUNT, sparse": (*SPARSE, "PFCOUNT {key}"),
    "PFCOUNT of two, sparse": (*SPARSE, "PFCOUNT {key} {next}"),
    "PFADD, dense": (*DENSE, "PFADD {key} {member}"),
    "PFCOUNT of two, dense": (*DENSE, "PFCOUNT {key} {next}"),
}


def run(bench):
    compare(bench, {name: workload(*commands, **sizes)
                    for name, (sizes, *commands) in WORKLOADS.items()})
