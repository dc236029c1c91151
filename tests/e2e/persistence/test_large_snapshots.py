"""Snapshots of very large data take little extra memory, and keep no other client waiting."""

import mmap
import pathlib
import re
import struct

import pytest

from persistence import persistence, run_all
from rig import ROOT, wait_until
from rig.network import HERE

LIMIT_S = 900
WAIT_MS_MAX, EXTRA_MEMORY_MAX = 5, 0.1
KEYS, ELEMENTS, ENTRIES, STRING_BYTES = 100_000_000, 20_000_000, 10_000_000, 512 << 20
ADD_FIELDS = """
local words = {}
for i = 1, 2000 do words[i] = 1000 * ARGV[1] + math.ceil(i / 2) end
redis.call('HSET', KEYS[1], unpack(words))"""


def fill_hash(server):
    client = server.connect()
    for number in range(0, ELEMENTS // 1000, 100):
        run_all(client, (("EVAL", ADD_FIELDS, 1, "large", each)
                         for each in range(number, number + 100)))
    return ("HLEN", "large"), ELEMENTS, ("HSET", "large", "new", 1)


def fill_stream(server):
    client = server.connect()
    for _ in range(0, ENTRIES, 10_000):
        client("EVAL", "for i = 1, 10000 do redis.call('XADD', KEYS[1], '*', 'field', i) end", 1,
               "large")
    return ("XLEN", "large"), ENTRIES, ("XADD", "large", "*", "field", "new")


def fill_string(server):
    server.connect()("SETRANGE", "large", STRING_BYTES - 1, "x")
    return ("STRLEN", "large"), STRING_BYTES, ("SETRANGE", "large", 0, "y")


def fill_keys(server):
    server.load("fill", keys=KEYS, value=8, timeout=LIMIT_S)
    return ("DBSIZE",), KEYS + 1, ("SET", "new", 1)


def peak_bytes(server):
    status = pathlib.Path(f"/proc/{server.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


@pytest.fixture
def timed(start_mayfly, tmp_path):
    """A server, and a function that returns its longest loop iteration since the last call, in
    milliseconds of CPU time."""
    library, file = tmp_path / "timer.so", tmp_path / "longest"
    HERE.run("cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/e2e/persistence/loop_timer.c")
    file.write_bytes(bytes(8))
    server = start_mayfly("kernel", wrapper=["env", f"LD_PRELOAD={library}"],
                          env={"LOOP_TIMER_FILE": str(file)})
    with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 8) as longest:
        def take_longest_ms():
            found, = struct.unpack("q", longest)
            longest[:] = bytes(8)
            return found / 1e6
        yield server, take_longest_ms


@pytest.mark.large
@pytest.mark.time_limit(LIMIT_S)
@pytest.mark.parametrize("fill", [fill_hash, fill_stream, fill_string, fill_keys])
def test_saving_and_loading(timed, fill):
    server, take_longest_ms = timed
    count, expected, change = fill(server)
    client, writer = server.connect(), server.connect()
    client("SET", "other", 0)
    data_bytes = server.resident_bytes()
    pathlib.Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # resets the peak
    take_longest_ms()

    client("BGSAVE")
    writer.send(*change)
    wait_until(lambda: client("INCR", "other") and
               not persistence(client)["rdb_bgsave_in_progress"], "the save", LIMIT_S)
    assert writer.read()
    figures = {"save": (take_longest_ms(), peak_bytes(server) / data_bytes - 1)}

    server.kill()
    client = server.start().connect()
    wait_until(lambda: not persistence(client)["loading"], "the load", LIMIT_S)
    figures["load"] = take_longest_ms(), peak_bytes(server) / data_bytes - 1
    assert client(*count) == expected and client("GET", "other") == b"0"
    server.kill()
    print(f"{data_bytes >> 20} MiB; the longest wait in ms, and the extra memory: {figures}")
    for wait_ms, extra_memory in figures.values():
        assert 0 < wait_ms < WAIT_MS_MAX and extra_memory < EXTRA_MEMORY_MAX
