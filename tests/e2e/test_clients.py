"""Real clients work, over every transport."""

import csv
import json
import shutil

import pytest
import redis

from rig import encode
from rig.network import HERE


def test_redis_cli(server):
    assert server.run_tool("redis-cli", "set", "greeting", "hello", "ex", 1000) == "OK\n"
    assert server.run_tool("redis-cli", "get", "greeting") == "hello\n"
    assert server.run_tool("redis-cli", "-3", "--no-raw", "get", "absent") == "(nil)\n"
    assert server.run_tool("redis-cli", "--scan") == "greeting\n"
    assert server.run_tool("redis-cli", input="incr n\nincr n\n") == "1\n2\n"


def test_redis_cli_mass_insertion(server, client):
    requests = b"".join(encode("SET", number, "v") for number in range(20_000))
    output = server.run_tool("redis-cli", "--pipe", input=requests, text=False)
    assert b"errors: 0, replies: 20000" in output
    assert client("DBSIZE") == 20_000


@pytest.mark.parametrize("depth", [1, 16])
def test_redis_benchmark(server, client, depth):
    output = server.run_tool("redis-benchmark", "--csv", "-n", 3200, "-c", 20, "-P", depth,
                             "-t", "ping,set,get,incr,mset")
    assert [row["test"].split()[0] for row in csv.DictReader(output.splitlines())] == [
        "PING_INLINE", "PING_MBULK", "SET", "GET", "INCR", "MSET"]
    assert client("GET", "counter:__rand_int__") == b"3200"


def test_redis_py(server):
    cache = server.redis_py(db=1, client_name="shop")
    assert cache.set("session", b"\x00\xff", ex=1000, nx=True)
    assert cache.set("session", "other", nx=True) is None
    assert cache.mget("session", "absent") == [b"\x00\xff", None]
    assert 0 < cache.ttl("session") <= 1000
    assert cache.pipeline(transaction=False).incr("n").incrbyfloat("n", 0.5).execute() == [1, 1.5]
    assert set(cache.scan_iter()) == {b"session", b"n"}
    keyspace = cache.info()["db1"]
    assert (keyspace["keys"], keyspace["expires"]) == (2, 1)
    assert [entry["db"] for entry in cache.client_list() if entry["name"] == "shop"] == ["1"]
    assert cache.command()["get"]["arity"] == 2
    with pytest.raises(redis.ResponseError, match="not an integer"):
        cache.incr("session")


@pytest.mark.skipif(not shutil.which("memtier_benchmark"),
                    reason="memtier_benchmark, which Debian does not package, is not on PATH")
@pytest.mark.parametrize("protocol", ["redis", "resp3"])
def test_memtier_benchmark(server, client, tmp_path, protocol):
    HERE.run("memtier_benchmark", "--server", server.address, "--port", server.port,
             "--protocol", protocol, "--threads=1", "--clients=10", "--requests=1100",
             "--pipeline=8", "--key-maximum=100", "--expiry-range=1000-2000",
             "--json-out-file", tmp_path / "result.json")
    result = json.loads((tmp_path / "result.json").read_text())["ALL STATS"]
    assert result["Totals"]["Count"] == 11_000
    assert result["Gets"]["Hits/sec"] > 0
    assert 0 < client("TTL", client("RANDOMKEY")) <= 2000


@pytest.mark.servers("xdp1", "xdp4")
@pytest.mark.parametrize("size", [56, 1472])
def test_ping(server, size):
    output = HERE.run("ping", "-c", 1, "-w", 30, "-s", size, "-p", "a5", server.address).stdout
    assert f"{size + 8} bytes from {server.address}" in output
    assert "wrong data" not in output and "BAD CHECKSUM" not in output
