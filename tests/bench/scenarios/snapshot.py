"""Saving and loading keys with TTLs, on the disk that holds the build, with a warm page cache.

The time of a load is what each server logs, and leaves out the start of the process. Extra
memory is the growth of the server's resident set, plus what a forked child reports as copied.
"""

import re
import tempfile
import time

from driver import Figure
from rig import BUILD, wait_until

ORDER = 60
KEYS, DAY_S, LIMIT_S = 10_000_000, 86400, 300
FIGURES = [Figure("save_s", "SAVE, s", min), Figure("load_s", "load, s", min),
           Figure("loaded_save_s", "BGSAVE under 50,000 SETs a second, s", min),
           Figure("p50_us", "their p50, µs", min), Figure("p99_us", "their p99, µs", min),
           Figure("max_us", "their longest, µs", min),
           Figure("extra_percent", "extra memory meanwhile, %", min)]


def save_and_load(server, keys):
    server.load("fill", keys=keys, ttl=DAY_S)
    client = server.connect()
    client.socket.settimeout(LIMIT_S)
    start_s = time.monotonic()
    client("SAVE")
    save_s = time.monotonic() - start_s

    time.sleep(1)
    figures = server.load("save", keys=keys, seconds=LIMIT_S)
    copied = client.info("persistence").get("rdb_last_cow_size", 0)
    extra_percent = 100 * (figures["grown_bytes"] + copied) / figures["before_bytes"]

    server.restart()
    load = wait_until(lambda: re.search(r"DB loaded from disk: (\S+) seconds", server.log()),
                      "the load", LIMIT_S)
    lost = keys - server.connect()("DBSIZE")
    (server.dir / "dump.rdb").unlink()
    return {**figures, "save_s": save_s, "load_s": float(load[1]), "extra_percent": extra_percent,
            "lost_live_keys": lost}


def run(bench):
    keys = bench.scaled(KEYS)
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        bench.compare(f"{keys:,} keys", FIGURES, lambda server: save_and_load(server, keys),
                      dir=folder)
