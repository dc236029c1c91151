"""What the tests of snapshots and the append-only file share."""

import contextlib
import random
import threading

from rig import ReplyError, wait_until
from rig.waiting import TIMEOUT_S

FAR_MS = 4_102_444_800_000  # the year 2100

_READERS = {
    "string": lambda key: ("GET", key),
    "list": lambda key: ("LRANGE", key, 0, -1),
    "set": lambda key: ("SMEMBERS", key),
    "zset": lambda key: ("ZRANGE", key, 0, -1, "WITHSCORES"),
    "hash": lambda key: ("HGETALL", key),
}


def contents(server):
    """{(db, key): (type, value, deadline)}, and the function libraries, of any Redis 7 or later."""
    with server.connect() as client:
        loaded(client)
        found = {"libraries": sorted(library[-1] for library in
                                     client("FUNCTION", "LIST", "WITHCODE"))}
        for db in [int(name[2:]) for name in client.info("keyspace")]:
            client("SELECT", db)
            keys = client("KEYS", "*")
            types = client.pipeline(("TYPE", key) for key in keys)
            values = client.pipeline(_READERS[kind](key) for key, kind in zip(keys, types))
            deadlines = client.pipeline(("PEXPIRETIME", key) for key in keys)
            for key, kind, value, deadline in zip(keys, types, values, deadlines):
                found[db, key] = kind, _normalise(client, key, kind, value), deadline
        return found


def _normalise(client, key, kind, value):
    if kind == "set":
        return sorted(value)
    if kind == "zset":
        return list(zip(value[::2], map(float, value[1::2])))
    if kind != "hash":
        return value
    names = value[::2]
    deadlines, = client.pipeline([("HPEXPIRETIME", key, "FIELDS", len(names), *names)])
    if isinstance(deadlines, ReplyError):
        deadlines = [-1] * len(names)
    return sorted(zip(names, value[1::2], deadlines))


def persistence(client):
    return client.info("persistence")


def loaded(client):
    wait_until(lambda: not persistence(client)["loading"], "the load to end")
    return client


def settled(client):
    """Waits for background saves and rewrites, and returns INFO persistence."""
    def idle():
        info = persistence(client)
        return not (info["rdb_bgsave_in_progress"] or info["aof_rewrite_in_progress"] or
                    info["aof_rewrite_scheduled"]) and info
    return wait_until(idle, "the disk to be idle")


def run_all(client, commands):
    errors = [reply for reply in client.pipeline(commands) if isinstance(reply, ReplyError)]
    assert not errors


_MOVE = """
redis.call('DECRBY', KEYS[1], ARGV[1]); redis.call('INCRBY', KEYS[2], ARGV[1])
redis.call('RPUSH', KEYS[3], ARGV[1]); redis.call('LTRIM', KEYS[3], -300, -1)"""


def _random_writes(draw):
    """The accounts of a database always add up to zero, whatever else happens."""
    first, second = (f"account:{draw.randrange(50)}" for _ in range(2))
    amount, name, part = draw.randrange(1, 100), draw.randrange(300), draw.randrange(400)
    return draw.choice([
        [("MULTI",), ("DECRBY", first, amount), ("INCRBY", second, amount), ("EXEC",)],
        [("EVAL", _MOVE, 3, first, second, "moves", amount)],
        [("SET", f"text:{name}", draw.randbytes(draw.choice([8, 200])), "EX", 1000 + amount)],
        [("APPEND", f"text:{name}", amount)],
        [("RENAME", f"text:{name}", f"text:{part}")],
        [("PEXPIRE", f"text:{name}", 10**6 + amount)],
        [("DEL", f"text:{name}")],
        [("INCRBYFLOAT", f"number:{name}", 0.1)],
        [("HSET", f"hash:{name % 3}", part, amount)],
        [("SADD", f"set:{name % 3}", part, f"m{part}"), ("SPOP", f"set:{name % 3}")],
        [("ZINCRBY", f"zset:{name % 3}", amount / 7, part)],
        [("LPUSH", f"list:{name % 3}", part, amount), ("RPOP", f"list:{name % 3}")],
        [("SELECT", draw.randrange(2))],
    ])


@contextlib.contextmanager
def writers(server, count=6, rounds=3000):
    """Writes of every kind from several connections, until the block ends or the server does."""
    stopping, started = threading.Event(), threading.Barrier(count + 1)

    def write(client, seed):
        draw = random.Random(seed)
        with contextlib.suppress(ConnectionError), client:
            for number in range(rounds):
                client.pipeline(words for _ in range(20) for words in _random_writes(draw))
                if number == 5:
                    started.wait(TIMEOUT_S)
                if stopping.is_set():
                    break

    threads = [threading.Thread(target=write, args=(server.connect(), seed))
               for seed in range(count)]
    for thread in threads:
        thread.start()
    try:
        started.wait(TIMEOUT_S)
        yield
    finally:
        stopping.set()
        for thread in threads:
            thread.join()


def assert_accounts_balance(client):
    for db in range(2):
        client("SELECT", db)
        balances = [int(value or 0) for value in
                    client("MGET", *(f"account:{number}" for number in range(50)))]
        assert any(balances) and sum(balances) == 0
    client("SELECT", 0)
