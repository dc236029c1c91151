"""Resident bytes per key beyond its 16-byte name and 32-byte value, with a TTL."""

import statistics

from driver import Figure

ORDER = 10
OVERHEAD = Figure("overhead_per_key", "overhead, bytes", min)


def run(bench):
    sizes = []
    for keys in map(bench.scaled, (2_000_000, 3_000_000, 5_000_000)):
        sizes.append(bench.measure(lambda server: server.load("memory", keys=keys, ttl=3600)))
        bench.add(f"{keys:,} keys", [OVERHEAD], sizes[-1])
    bench.add("mean", [OVERHEAD], {
        name: {OVERHEAD.name: statistics.mean(size[name][OVERHEAD.name] for size in sizes)}
        for name in sizes[0]})
    bench.add("no keys", [Figure("empty_mib", "resident, MiB")], sizes[0])
