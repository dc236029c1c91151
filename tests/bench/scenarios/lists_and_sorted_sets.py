"""Lists and sorted sets: 50 connections at pipeline 16, then their memory.

Small: 100,000 keys of 10 elements. Large: one key of a million. A client that is never idle is
itself the limit; the server's time per operation then shows the room that is left.
"""

import functools
import time

from driver import Figure
from rig import encode

ORDER = 21
SPEED = [Figure("ops_per_s", "operations a second", max),
         Figure("server_cpu_ns_per_op", "server's CPU time each, ns"),
         Figure("client_idle_percent", "client idle, %")]
MEMORY = [Figure("resident_each", "resident bytes an element", min),
          Figure("used_each", "used_memory an element", min)]
LAPSE = [Figure("longest_us", "longest PING meanwhile, us", min)]

BATCH = 500
LETTERS = "0123456789abcdefghijklmnopqrstuv"
LETTER_PAIRS = [low + high for high in LETTERS for low in LETTERS]
MEMBER = "member:000000005"

SMALL = {
    "RPUSH": {
        "LPUSH, RPOP": ["LPUSH {key} {value}", "RPOP {key}"],
        "LINDEX": ["LINDEX {key} 5"],
        "LRANGE of 10": ["LRANGE {key} 0 -1"]},
    "ZADD": {
        "ZADD": [f"ZADD {{key}} 2.5 {MEMBER}", f"ZADD {{key}} 11 {MEMBER}"],
        "ZSCORE": [f"ZSCORE {{key}} {MEMBER}"],
        "ZRANGE of 10": ["ZRANGE {key} 0 -1 WITHSCORES"]},
}
LARGE = {
    "RPUSH": {
        "LINDEX": ["LINDEX large {number}"],
        "LRANGE of 100": ["LRANGE large 0 99"],
        "LPUSH, RPOP": ["LPUSH large {value}", "RPOP large"]},
    "ZADD": {
        "ZSCORE": ["ZSCORE large {key}"],
        "ZRANK": ["ZRANK large {key}"],
        "ZRANGE BYSCORE of 10": ["ZRANGE large {number} +inf BYSCORE LIMIT 0 10"],
        "ZINCRBY": ["ZINCRBY large {number} {key}"],
        "ZADD, ZPOPMIN": ["ZADD large {number} {value}", "ZPOPMIN large"]},
}
KINDS = {"RPUSH": "list", "ZADD": "sorted set"}


def key_name(number):
    """What the load tool writes for {key}: SplitMix64 of the number, five bits a letter."""
    bits = number + 0x9e3779b97f4a7c15
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb % 2**64
    bits ^= bits >> 31
    return "key:" + "".join([LETTER_PAIRS[bits >> shift & 1023] for shift in range(0, 60, 10)])


@functools.cache
def filling(command, count, size):
    """Batches of requests: `count` keys of that size, or one key of `count` if the size is 1."""
    def request(key, entries):
        return encode(command, key, *(word for entry in entries
                                      for word in (entry if command == "ZADD" else entry[1:])))

    if size == 1:
        return [[request("large", ((number, key_name(number))
                                   for number in range(first, min(first + BATCH, count))))]
                for first in range(0, count, BATCH)]
    entries = [(index * 1.5, f"member:{index:09}") for index in range(size)]
    return [[request(key_name(number), entries)
             for number in range(first, min(first + BATCH, count))]
            for first in range(0, count, BATCH)]


def memory_of(server, client):
    return {"resident_each": server.resident_bytes(),
            "used_each": client.info("memory")["used_memory"]}


def fill(server, command, count, size):
    """Returns the bytes that each element of the second half has added: by then the
    server's buffers are in use."""
    client, batches = server.connect(), filling(command, count, size)
    for done, requests in enumerate(batches):
        if done == len(batches) // 2:
            before, left = memory_of(server, client), count - done * BATCH
        client.send_raw(b"".join(requests))
        if not all(isinstance(client.read(), int) for _ in requests):
            raise SystemExit(f"{server.name} refused {command}: the run does not count")
    return {name: (after - before[name]) / (left * size)
            for name, after in memory_of(server, client).items()}


def measure_collection(bench, title, command, count, size, workloads):
    workloads = {f"{title}: {name}": commands for name, commands in workloads.items()
                 if bench.wants(f"{title}: {name}")}

    def job(server):
        figures = fill(server, command, count, size)
        for name, commands in workloads.items():
            words = [word for each in commands for word in ("--command", each)]
            result = server.load("load", *words, keys=count, depth=16,
                                 seconds=bench.options.seconds)
            figures.update({f"{name} {figure.name}": result[figure.name] for figure in SPEED})
        return figures

    if workloads or bench.wants(f"{title}: memory"):
        results = bench.measure(job)
        for name in workloads:
            bench.add(name, [figure._replace(name=f"{name} {figure.name}") for figure in SPEED],
                      results)
        bench.add(f"{title}: memory", MEMORY, results)


def watch_lapse(server, command, count):
    fill(server, command, count, 1)
    client, longest_s = server.connect(), 0
    client("PEXPIRE", "large", 100)
    end = time.perf_counter() + 0.6
    while (start := time.perf_counter()) < end:
        client("PING")
        longest_s = max(longest_s, time.perf_counter() - start)
    return {"longest_us": longest_s * 1e6}


def run(bench):
    keys, elements = bench.scaled(100_000), bench.scaled(1_000_000)
    for command, kind in KINDS.items():
        measure_collection(bench, f"small {kind}s", command, keys, 10, SMALL[command])
        measure_collection(bench, f"large {kind}", command, elements, 1, LARGE[command])
        bench.compare(f"large {kind}: lapsing", LAPSE,
                      lambda server: watch_lapse(server, command, elements))
