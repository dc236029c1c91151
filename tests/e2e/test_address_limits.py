"""The server starts and works under `ulimit -v` and `ulimit -d`."""

import pytest

from rig.servers import BUILD, Mayfly

MIB, GIB = 1 << 20, 1 << 30
WRITE_8_MB = "for i = 1, 8e6 / ARGV[1] do redis.call('setrange', ARGV[2] .. i, ARGV[1], 'x') end"

pytestmark = [
    pytest.mark.skipif(BUILD.name in ("address", "thread"),
                       reason="a sanitizer maps terabytes for its shadow memory"),
    pytest.mark.parametrize("resource", ["as", "data"]),
]


def under(resource, limit):
    return ["prlimit", f"--{resource}={limit}"]


@pytest.mark.parametrize("device", ["kernel", "af_xdp"])
def test_values_of_any_size_fill_maxmemory(start_mayfly, resource, device):
    client = start_mayfly(device=device, wrapper=under(resource, GIB), maxmemory=64 * MIB,
                          maxmemory_policy="allkeys-random").connect()
    for size in 10_000, MIB:
        evicted = client.info()["evicted_keys"]
        for batch in range(10):
            client("EVAL", WRITE_8_MB, 0, size, f"{size}:{batch}:")
        assert client.info()["evicted_keys"] > evicted


def test_the_default_maxmemory_follows_the_limit(start_mayfly, resource):
    client = start_mayfly(device="kernel", wrapper=under(resource, 1000 * MIB)).connect()
    assert client.info()["maxmemory"] == 350 * MIB


def test_a_maxmemory_that_cannot_fit_stops_the_start(own, resource):
    server = own(Mayfly(device="kernel", wrapper=under(resource, GIB), maxmemory=2 * GIB))
    assert "ulimit -v or -d" in server.fail_to_start()


def test_maxmemory_can_be_raised_as_far_as_the_limit_allows(start_mayfly, resource):
    client = start_mayfly(device="kernel", wrapper=under(resource, GIB),
                          maxmemory=64 * MIB).connect()
    client("CONFIG", "SET", "maxmemory", 256 * MIB)
    assert "ulimit -v or -d" in client.error("CONFIG", "SET", "maxmemory", GIB)
    assert client.info()["maxmemory"] == 256 * MIB
