"""Real client libraries, used as applications use them, and the traps that such clients set."""

import pathlib

import django.conf
import django.core.cache
import limits
import pytest
import redis

from rig import in_parallel, wait_until
from rig.network import HERE

pytestmark = pytest.mark.servers("xdp4")

NODE_SCRIPT = pathlib.Path(__file__).with_name("node") / "libraries.js"


@pytest.mark.parametrize("scenario", [
    "node-redis-resp2", "node-redis-resp3", "node-redis-cache", "ioredis", "connect-redis",
    "rate-limiter-flexible", "redlock"])
def test_node(server, scenario):
    assert HERE.run("node", NODE_SCRIPT, scenario, server.address, server.port).stdout == "passed\n"


def test_redis_py_lock_excludes(server):
    shared = server.redis_py()

    def count(_):
        for _ in range(25):
            with shared.lock("lock", timeout=60, sleep=0.001) as lock:
                shared.set("n", int(shared.get("n") or 0) + 1)
                assert lock.extend(60) and lock.reacquire() and lock.owned()

    in_parallel(count, range(4))
    assert shared.mget("n", "lock") == [b"100", None]


def test_redis_py_lock_lapses(server):
    shared = server.redis_py()
    first, second = shared.lock("lock", timeout=0.05), shared.lock("lock", timeout=60, sleep=0.01)
    assert first.acquire() and second.acquire()
    shared.script_flush()
    with pytest.raises(redis.exceptions.LockNotOwnedError):
        first.release()
    second.release()


@pytest.mark.parametrize("transaction", [False, True])
def test_redis_py_pipeline(server, transaction):
    pipeline = server.redis_py().pipeline(transaction)
    pipeline.set("s", "v", ex=1000).hset("h", mapping={"a": 1}).hgetall("h").incr("s")
    pipeline.zadd("z", {"m": 1.5}).zrange("z", 0, -1, withscores=True).rpush("l", 1, 2).lpop("l")
    replies = pipeline.sadd("set", "x").smembers("set").execute(raise_on_error=False)
    assert isinstance(replies.pop(3), redis.ResponseError)
    assert replies == [True, 1, {b"a": b"1"}, 1, [(b"m", 1.5)], 2, b"1", 1, {b"x"}]


def test_redis_py_retries_a_watched_transaction(server):
    shared = server.redis_py()

    def add_one(pipeline):
        value = int(pipeline.get("n") or 0)
        pipeline.multi()
        pipeline.set("n", value + 1)

    in_parallel(lambda _: [shared.transaction(add_one, "n") for _ in range(50)], range(4))
    assert shared.get("n") == b"200"


def test_redis_py_parses_what_the_server_says_of_itself(server):
    shared = server.redis_py(client_name="app")
    shared.config_set("slowlog-log-slower-than", 0)
    with shared.monitor() as monitor:
        shared.set("k", 'say "hi"')
        assert any(line["command"] == 'SET k say "hi"' for line in monitor.listen())
    assert b'SET k say "hi"' in [entry["command"] for entry in shared.slowlog_get()]
    assert shared.info()["db0"]["keys"] == 1
    assert shared.client_info()["name"] == "app"
    assert shared.command()["get"]["arity"] == 2


@pytest.fixture
def cache(server):
    if not django.conf.settings.configured:
        django.conf.settings.configure()
    backend = django.core.cache.CacheHandler({"default": {
        "BACKEND": "django_redis.cache.RedisCache", "TIMEOUT": 1000,
        "LOCATION": f"redis://{server.address}:{server.port}/1"}})["default"]
    yield backend
    backend.client.get_client().connection_pool.disconnect()


def test_django_cache(cache):
    cache.set_many({"user:1": {"name": "a"}, "user:2": [1.5], "other": None})
    assert cache.get_many(["user:1", "other", "none"]) == {"user:1": {"name": "a"}, "other": None}
    assert not cache.add("user:1", "taken") and 900 < cache.ttl("user:1") <= 1000
    assert cache.persist("user:1") and cache.ttl("user:1") is None
    assert cache.incr_version("user:2") == 2 and cache.get("user:2", version=2) == [1.5]
    assert cache.delete_pattern("user:*") == 1 and cache.keys("*") == ["other"]
    assert cache.pexpire("other", 20)
    wait_until(lambda: "other" not in cache)
    with cache.lock("lock"):
        assert not cache.lock("lock").acquire(blocking=False)


def test_django_counts_past_64_bits_by_way_of_the_overflow_error(cache):
    cache.set("n", 2**63 - 1)
    assert [cache.incr("n"), cache.incr("n")] == [2**63, 2**63 + 1]
    with pytest.raises(ValueError):
        cache.incr("absent")


@pytest.mark.parametrize("strategy", limits.strategies.STRATEGIES)
def test_limits(server, client, strategy):
    storage = limits.storage.storage_from_string(f"redis://{server.address}:{server.port}")
    limiter, limit = limits.strategies.STRATEGIES[strategy](storage), limits.parse("30/hour")
    allowed = in_parallel(lambda _: sum(limiter.hit(limit, "user") for _ in range(20)), range(4))
    assert sum(allowed) == 30
    assert limiter.get_window_stats(limit, "user")[1] == 0
    assert limiter.hit(limit, "another")
    life_s = 7200 if strategy == "sliding-window-counter" else 3600  # it reads two windows
    assert all(life_s - 100 < client("TTL", key) <= life_s for key in client("KEYS", "*"))
    assert storage.reset() == 2  # calls KEYS within Lua
    assert limiter.hit(limit, "user")


def test_errors_that_clients_match_leave_the_connection_open(client):
    client("SET", "n", 2**63 - 1)
    for words, start in [(("CLIENT", "MAINT_NOTIFICATIONS", "ON"), "ERR unknown subcommand"),
                         (("VCARD", "s"), "ERR unknown command 'VCARD'"),
                         (("EVALSHA", "0" * 40, 0), "NOSCRIPT "),
                         (("RENAME", "absent", "k"), "ERR no such key"),
                         (("INCRBY", "n", 1), "ERR increment or decrement would overflow")]:
        assert client.error(*words).startswith(start)
    assert client("PING") == "PONG"
