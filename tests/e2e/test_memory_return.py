"""Expired keys' memory returns to the system, on any core and whichever keys remain."""

import random

from rig import encode, shapes, wait_until
from rig.servers import BUILD, FOUR_CORES

BATCHES, KEYS_PER_BATCH = 200, 1000


def test_a_random_half_expires_over_a_second_on_four_cores(start_mayfly):
    server = start_mayfly(cores=FOUR_CORES)
    client, writer, chance = server.connect(), shapes.Writer(server), random.Random(1)
    keys = [f"{shapes.MARK}:{number}" for number in range(KEYS_PER_BATCH)]
    writes = [("SET", key, "v" * 400) if number % 2 else ("RPUSH", key, "v" * 400)
              for number, key in enumerate(keys)]
    writer.send(b"".join(encode(*words) for words in writes), range(BATCHES))
    full, used = server.resident_bytes(), client.info()["used_memory"]

    dying = chance.sample(keys, len(keys) // 2)
    writer.send(b"".join(encode("PEXPIRE", key, chance.randint(1, 1000)) for key in dying),
                range(BATCHES))
    half = BATCHES * KEYS_PER_BATCH // 2
    wait_until(lambda: client("DBSIZE") == half, "the storm to end")
    assert client.info()["expired_keys"] == half
    assert client.info()["used_memory"] < 0.55 * used
    # A sanitizer's allocator keeps what is freed.
    if BUILD.name not in ("address", "thread"):
        wait_until(lambda: server.resident_bytes() < full - 0.4 * used, "the memory to return")
