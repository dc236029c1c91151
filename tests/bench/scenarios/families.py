"""One workload for each family of commands: 50 connections at pipeline 16, on 200,000 keys.

Other scenarios go deeper into the collections, scripts and pub/sub. Each command counts as an
operation, and those of a workload go in turn. A client that is never idle is itself the limit.
"""

import hashlib

from workloads import compare, workload

ORDER = 15
KEYS = 200_000
LIMITER = ("local n = redis.call('incr', KEYS[1]) "
           "if n == 1 then redis.call('pexpire', KEYS[1], ARGV[1]) end return n")
LIMITER_SHA = hashlib.sha1(LIMITER.encode()).hexdigest()
FIELDS = " ".join(f"field:{number} {{value}}" for number in range(10))
MEMBERS = " ".join(f"member:{number}" for number in range(10))
SCORED = " ".join(f"{number} member:{number}" for number in range(10))
STRINGS = "SET {key} {value}"
# What each key is filled with, if anything, and the commands.
WORKLOADS = {
    "MGET of 10": (STRINGS, "MGET {key}" + " {next}" * 9),
    "MSET of 10": (STRINGS, "MSET {key} {value}" + " {next} {value}" * 9),
    "INCR": (None, "INCR {key}"),
    "EXPIRE": (STRINGS, "EXPIRE {key} 3600"),
    "HGET, HSET": (f"HSET {{key}} {FIELDS}", "HGET {key} field:5", "HSET {key} field:7 {value}"),
    "LPUSH, RPOP": (f"RPUSH {{key}} {MEMBERS}", "LPUSH {key} {value}", "RPOP {key}"),
    "SADD, SISMEMBER": (f"SADD {{key}} {MEMBERS}", "SADD {key} {number}",
                        "SISMEMBER {key} member:5"),
    "ZINCRBY, ZSCORE": (f"ZADD {{key}} {SCORED}", "ZINCRBY {key} 1 member:5",
                        "ZSCORE {key} member:7"),
    "SRANDMEMBER of 3": (f"SADD {{key}} {MEMBERS}", "SRANDMEMBER {key} 3"),
    "SINTER, SUNION": (f"SADD {{key}} {MEMBERS}", "SINTER {key} {next}", "SUNION {key} {next}"),
    "MULTI, INCR, EXPIRE, EXEC": (None, "MULTI", "INCR {key}", "EXPIRE {key} 3600", "EXEC"),
    "EVALSHA, a rate limiter": (None, f"EVALSHA {LIMITER_SHA} 1 {{key}} 60000"),
    "SCAN of 100": (STRINGS, "SCAN {number} COUNT 100"),
}


def run(bench):
    compare(bench, {name: workload(*commands, keys=bench.scaled(KEYS))
                    for name, commands in WORKLOADS.items()},
            lambda server: server.connect()("SCRIPT", "LOAD", LIMITER))
