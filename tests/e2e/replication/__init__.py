"""What the tests of replication share: a seeded load of writes, and ways to compare servers."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

from rig import ReplyError, wait_until

DATABASES = (0, 3)
READERS = {"string": ("GET",), "list": ("LRANGE", 0, -1), "set": ("SMEMBERS",),
           "zset": ("ZRANGE", 0, -1, "WITHSCORES"), "hash": ("HGETALL",),
           "stream": ("XRANGE", "-", "+")}
SCRIPT = ("local n = redis.call('incr', KEYS[1]) redis.call('rpush', KEYS[2], n) "
          "redis.call('ltrim', KEYS[2], -20, -1) redis.call('expire', KEYS[2], 5000 + n % 99)")


def _draw(draw):
    """Commands whose outcome depends on their order, the time or chance."""
    a, b, value = draw.randrange(40), draw.randrange(40), draw.randrange(10**6)
    return draw.choice([
        [("SET", f"s{a}", value, "EX", 5000 + b)],
        [("APPEND", f"s{a}", b)],
        [("SET", f"brief{a}", value, "PX", 1 + b), ("INCR", f"brief{b}"),
         ("PEXPIRE", f"brief{b}", 20)],
        [("MULTI",), ("INCRBY", f"n{a}", value), ("COPY", f"n{a}", f"n{b}", "REPLACE"),
         ("LPUSH", f"l{a}", value), ("EXEC",)],
        [("EVAL", SCRIPT, 2, f"n{a}", f"l{b}")],
        [("LMOVE", f"l{a}", f"l{b}", "LEFT", "RIGHT")],
        [("SADD", f"set{a}", a, b, value), ("SPOP", f"set{b}", 2)],
        [("HSET", f"h{a}", b, value), ("HINCRBY", f"h{b}", a, 1)],
        [("ZINCRBY", f"z{a}", b, value % 9), ("ZPOPMIN", f"z{b}")],
        [("SET", f"large{a % 3}", "x" * (value % 40_000))],
        [("GETEX", f"s{a}", "PX", 6_000_000), ("DEL", f"s{b}")],
        [("SELECT", draw.choice(DATABASES))],
    ])


@contextlib.contextmanager
def writing(server, writers=8):
    """Keeps several connections writing. Gives a function that waits until all have done more."""
    rounds, stop = [0] * writers, threading.Event()

    def write(number):
        draw = random.Random(number)
        with server.connect() as client:
            while not stop.wait(0.01):
                replies = client.pipeline(words for _ in range(10) for words in _draw(draw))
                assert not [reply for reply in replies if isinstance(reply, ReplyError)]
                rounds[number] += 1

    def go_on():
        before = list(rounds)
        wait_until(lambda: any(job.done() and job.result() for job in jobs) or
                   all(now > then + 3 for now, then in zip(rounds, before)), "more writes")

    with ThreadPoolExecutor(writers) as pool:
        jobs = [pool.submit(write, number) for number in range(writers)]
        try:
            go_on()
            yield go_on
        finally:
            stop.set()
    for job in jobs:
        job.result()


def contents(server, databases=DATABASES):
    """Every key with its value and deadline."""
    found = {}
    with server.connect() as client:
        for db in databases:
            client("SELECT", db)
            keys = client("KEYS", "*")
            kinds = client.pipeline(("TYPE", key) for key in keys)
            values = client.pipeline((READERS[kind][0], key, *READERS[kind][1:])
                                     for key, kind in zip(keys, kinds))
            deadlines = client.pipeline(("PEXPIRETIME", key) for key in keys)
            for key, kind, value, deadline in zip(keys, kinds, values, deadlines):
                if kind == "hash":
                    value = dict(zip(value[::2], value[1::2]))
                found[db, key] = sorted(value) if kind == "set" else value, deadline
            found[db] = client("DBSIZE")
    return found


def state(server):
    with server.connect() as client:
        return client.info()


def await_link(replica, status="up"):
    wait_until(lambda: state(replica).get("master_link_status") == status, f"a link {status}")


def await_stream(primary, *replicas):
    goal = state(primary)
    for replica in replicas:
        wait_until(lambda: (now := state(replica))["master_link_status"] == "up" and
                   now["master_replid"] == goal["master_replid"] and
                   now["slave_repl_offset"] >= goal["master_repl_offset"], "the replica")


def assert_copies(primary, *replicas):
    with primary.connect() as client:
        for db in DATABASES:
            client("SELECT", db)
            client("DEL", *(f"brief{number}" for number in range(40)))
    await_stream(primary, *replicas)
    expected = contents(primary)
    assert len(expected) > len(DATABASES)
    for replica in replicas:
        assert contents(replica) == expected
        assert state(replica)["unexpected_error_replies"] == 0


def resynchronisations(primary):
    """Full and partial."""
    now = state(primary)
    return now["sync_full"], now["sync_partial_ok"]


def address_of(server):
    return [server.address, server.port]
