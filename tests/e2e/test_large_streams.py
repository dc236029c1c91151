"""A stream of 10 million entries is freed in the background, however it goes."""

import pytest

from rig import wait_until

ENTRIES, BATCH = 10_000_000, 10_000


@pytest.mark.large
@pytest.mark.time_limit(600)
@pytest.mark.parametrize("removal", ["XTRIM s MAXLEN 0", "XTRIM s MINID 2", "DEL s", "PEXPIRE s 1"])
def test_a_large_stream_is_freed_lazily(start_mayfly, removal):
    client = start_mayfly(device="kernel").connect()
    empty = client.info()["used_memory"]
    for _ in range(0, ENTRIES, BATCH):
        client("EVAL", "for i = 1, ARGV[1] do redis.call('XADD', KEYS[1], '1-*', 'f', ARGV[2]) end",
               1, "s", BATCH, "v" * 30)
    assert client("XLEN", "s") == ENTRIES
    full = client.info()
    client(*removal.split())
    wait_until(lambda: client.info()["lazyfreed_objects"] > full["lazyfreed_objects"],
               "the entries to be freed in the background")
    wait_until(lambda: client.info()["used_memory"] - empty < (full["used_memory"] - empty) / 10,
               "their memory to come back")
    assert client("XLEN", "s") == 0
