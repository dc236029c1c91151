"""Hashes, lists, sets and sorted sets of 10, 1,000 and 100,000 elements, at pipeline 16.

Each size has 500,000 elements in all, and a request picks a key and a member at random. Members
are 16 bytes and a hash's values 32. A whole collection of 1,000 or more is read without
pipelining. A client that is never idle is itself the limit.
"""

from workloads import compare, workload

ORDER = 16
ELEMENTS, SIZES = 500_000, (10, 1000, 100_000)
# How a collection is filled, how it is read whole, and other workloads. Those that change its
# form or its size come last.
FAMILIES = {
    "hash": ("HSET {key} {member} {value}", "HGETALL {key}",
             ["HGET {key} {member}", "HSET {key} {member} {value}"],
             ["HEXPIRE {key} 86400 FIELDS 1 {member}"]),
    "list": ("RPUSH {key} {member}", "LRANGE {key} 0 -1",
             ["LINDEX {key} {index}"], ["LPUSH {key} {member}", "RPOP {key}"]),
    "set": ("SADD {key} {member}", "SMEMBERS {key}",
            ["SISMEMBER {key} {member}"], ["SADD {key} {member}", "SREM {key} {member}"]),
    "sorted set": ("ZADD {key} {index} {member}", "ZRANGE {key} 0 -1 WITHSCORES",
                   ["ZRANK {key} {member}"], ["ZRANGE {key} {index} +inf BYSCORE LIMIT 0 10"],
                   ["ZINCRBY {key} {index} {member}", "ZSCORE {key} {member}"]),
}
WHOLE_READERS = {10: {}, 1000: {"depth": 1}, 100_000: {"depth": 1, "conns": 4}}


def name_of(commands):
    return ", ".join(command.split()[0] + " BYSCORE" * ("BYSCORE" in command)
                     for command in commands)


def run(bench):
    workloads = {}
    for family, (fill, whole, *others) in FAMILIES.items():
        for size in SIZES:
            sizes = {"keys": bench.scaled(ELEMENTS // size), "members": size}
            for commands in [whole], *others:
                workloads[f"{family} of {size:,}: {name_of(commands)}"] = workload(
                    fill, *commands, **sizes, **WHOLE_READERS[size] if whole in commands else {})
    compare(bench, workloads)
