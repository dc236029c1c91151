"""Misses of a cache-aside client on the traces given with --trace, with 400-byte values.

Mayfly runs allkeys-lfu: with each peer's maxmemory, and with the one at which it holds as many
items as the peer did. The ratio is to the better of the peer's two policies. A further
row compares allkeys-lru with each peer's allkeys-lru.
"""

import lzma
import pathlib
import tempfile

from driver import MAYFLY, Figure

ORDER = 45
MIB = 1 << 20
VALUE_BYTES = 400
FIGURES = [Figure("miss_percent", "misses, %", min), Figure("items", "items at the end")]


def replay(bench, trace, name, maxmemory, policy="allkeys-lfu"):
    requests = bench.scaled(trace.stat().st_size // 4)
    return bench.measure(
        lambda server: server.load("trace", trace=trace, value=VALUE_BYTES, depth=16,
                                   operations=requests),
        names=[name], maxmemory=maxmemory, maxmemory_policy=policy)[name]


def maxmemory_for(bench, items):
    """The largest limit, to within 8 KiB, under which Mayfly holds no more than so many items."""
    low, high = items * VALUE_BYTES, 4 * MIB + 2 * items * VALUE_BYTES
    while high - low > 8192:
        middle = (low + high) // 2
        with bench.started(MAYFLY, maxmemory=middle, maxmemory_policy="allkeys-lfu") as server:
            server.load("fill", keys=3 * items, value=VALUE_BYTES)
            low, high = (middle, high) if server.connect()("DBSIZE") <= items else (low, middle)
    return low


def compare_at(bench, trace, workload, maxmemory):
    peers = {f"{name} {policy}": replay(bench, trace, name, maxmemory, f"allkeys-{policy}")
             for name in bench.peers for policy in ("lru", "lfu")}
    bench.add(workload, FIGURES, {MAYFLY: replay(bench, trace, MAYFLY, maxmemory), **peers})
    bench.add(f"{workload}, LRU", FIGURES,
              {MAYFLY: replay(bench, trace, MAYFLY, maxmemory, "allkeys-lru"),
               **{column: figures for column, figures in peers.items() if column.endswith("lru")}})
    for name in bench.peers:
        its = {column: figures for column, figures in peers.items() if column.startswith(name)}
        items = round(min(figures["items"] for figures in its.values()))
        bench.add(f"{workload}, as many items as {name}", FIGURES,
                  {MAYFLY: replay(bench, trace, MAYFLY, maxmemory_for(bench, items)), **its})


def run(bench):
    if not bench.options.traces:
        print("Not run: name a trace with ARGS='--trace FILE'.")
    for source in bench.options.traces:
        with tempfile.NamedTemporaryFile() as plain:
            data = source.read_bytes()
            plain.write(lzma.decompress(data) if source.suffix == ".xz" else data)
            plain.flush()
            for size in (3, 4, 8):
                if bench.wants(workload := f"{source.name.partition('.')[0]}, {size} MB"):
                    compare_at(bench, pathlib.Path(plain.name), workload, size * MIB)
