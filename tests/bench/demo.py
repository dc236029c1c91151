"""Cache-aside clients and a slow mock database, through a mass expiry and a hot key's expiry.

Prints the database's load under Redis, Mayfly with rules and Mayfly with FETCH, and plots it into
the file that the argument names.
"""

import asyncio
import collections
import contextlib
import random
import sys
import time

from matplotlib.figure import Figure

from rig import Link, Mayfly, Redis, encode, network
from rig.servers import FOUR_CORES

CONNECTIONS = 200
BIN_S = 0.1
BATCH_KEYS, BATCH_TTL_S, JITTER_S = 500, 10, 5
HOT_TTL_S = 2
RULES = "page:* jitter 50% single-flight 1000; hot:* early-refresh 20% single-flight 1000"

Scene = collections.namedtuple("Scene", "title keys ttl_s query_s pause_s length_s")
SCENES = [
    Scene(f"{BATCH_KEYS} keys share a deadline", [f"page:{n}" for n in range(BATCH_KEYS)],
          ttl_s=60, query_s=0.02, pause_s=0.01, length_s=BATCH_TTL_S + 1.5),
    Scene(f"One hot key lives for {HOT_TTL_S} s", ["hot:1"],
          ttl_s=HOT_TTL_S, query_s=0.1, pause_s=0.02, length_s=3.5 * HOT_TTL_S),
]


class Database:
    def __init__(self, query_s):
        self.query_s, self.start = query_s, time.monotonic()
        self.queries = collections.Counter()

    async def query(self):
        self.queries[int((time.monotonic() - self.start) / BIN_S)] += 1
        await asyncio.sleep(self.query_s)
        return b"page"


class Cache:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def __call__(self, *words):
        self.writer.write(encode(*words))
        return await self.read()

    async def read(self):
        line = (await self.reader.readline()).rstrip()
        assert line[:1] in (b"+", b":", b"$", b"*"), line
        if line[:1] == b"*":
            return [await self.read() for _ in range(int(line[1:]))]
        if line[:1] == b"$":
            return None if line == b"$-1" else (await self.reader.readline()).rstrip()
        return line[1:]


async def get_or_set(cache, database, key, ttl_s):
    if await cache("GET", key) is None:
        await cache("SET", key, await database.query(), "EX", ttl_s)


async def fetch_or_fill(cache, database, key, ttl_s):
    _, _, token = await cache("FETCH", key, "WAIT", 1000)
    if token:
        await cache("FILL", key, token, await database.query(), "EX", ttl_s)


async def play(server, scene, read):
    caches = [Cache(*await asyncio.open_connection(sock=server.dial())) for _ in range(CONNECTIONS)]
    if len(scene.keys) > 1:
        deadline_ms = int(1000 * (time.time() + BATCH_TTL_S))
        # JITTER lengthens where a rule shortens: both cover the same five seconds here.
        expiry = ((deadline_ms - 1000 * JITTER_S, "JITTER", 1000 * JITTER_S)
                  if read is fetch_or_fill else (deadline_ms,))
        server.connect().pipeline(("SET", key, "page", "PXAT", *expiry) for key in scene.keys)
    database = Database(scene.query_s)

    async def client(cache, draw):
        while time.monotonic() < database.start + scene.length_s:
            await asyncio.sleep(draw.uniform(0, 2 * scene.pause_s))
            await read(cache, database, draw.choice(scene.keys), scene.ttl_s)
        cache.writer.close()

    await asyncio.gather(*(client(cache, random.Random(n)) for n, cache in enumerate(caches)))
    return [database.queries[n] for n in range(int(scene.length_s / BIN_S))]


def plot(loads, file):
    figure = Figure(figsize=(8, 5.5), layout="constrained")
    for scene, axes in zip(SCENES, figure.subplots(len(SCENES))):
        for (name, load), colour in zip(loads[scene.title].items(),
                                        ("#d55e00", "#0072b2", "#009e73")):
            axes.step([n * BIN_S for n in range(len(load))], load, label=name, color=colour)
        axes.set(title=scene.title, ylabel="queries in 100 ms", xlabel="seconds")
        axes.set_yscale("symlog", linthresh=1, linscale=0.3)
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False, loc="upper left")
    figure.savefig(file, metadata={"Date": None})


def main(file):
    network.isolate()
    link, loads = Link(), collections.defaultdict(dict)
    setups = [("Redis", lambda: Redis(link=link), get_or_set),
              ("Mayfly with rules",
               lambda: Mayfly("af_xdp", link=link, cores=FOUR_CORES, ttl_rule=RULES), get_or_set),
              ("Mayfly with FETCH",
               lambda: Mayfly("af_xdp", link=link, cores=FOUR_CORES), fetch_or_fill)]
    print("| Scene | Server | Database queries | Peak in 100 ms |\n|---|---|---|---|")
    for scene in SCENES:
        for name, make, read in setups:
            with contextlib.closing(make()) as server:
                load = loads[scene.title][name] = asyncio.run(play(server.start(), scene, read))
            print(f"| {scene.title} | {name} | {sum(load)} | {max(load)} |", flush=True)
    plot(loads, file)
    print(f"Wrote {file}")


if __name__ == "__main__":
    main(sys.argv[1])
