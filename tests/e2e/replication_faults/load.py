"""The writers and the reader that run during a round, and their record of what was acknowledged.

Each connection increments its own counters in turn, between its other writes. Whatever a server
holds must be a prefix of that sequence, so the counters' sum says how far the server has got.
"""

import contextlib
import copy
import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from replication_faults import keyspace
from rig import ReplyError, encode, wait_until

DATABASES = (0, 3)
MIB = 2**20
BRIEF_TTL_MS = 40
COUNTERS = 8
ACCOUNTS = [f"account:{number}" for number in range(20)]
# For each writer, the groups of commands in a pipeline and the pause after it. The long pipelines
# make the replicas apply the stream on all their cores.
WRITERS = [(1, 0.002), (10, 0.01), (400, 0.05)]
REFUSALS = ("READONLY", "LOADING", "EXECABORT", "UNBLOCKED")
TRANSFER = """
redis.call('DECRBY', KEYS[1], ARGV[1]) redis.call('INCRBY', KEYS[2], ARGV[1])
redis.call('RPUSH', KEYS[3], redis.call('TIME')[2]) redis.call('LTRIM', KEYS[3], -200, -1)"""
CONSUME = """
redis.pcall('XGROUP', 'CREATE', KEYS[1], 'workers', 0, 'MKSTREAM')
local read = redis.call('XREADGROUP', 'GROUP', 'workers', ARGV[1], 'COUNT', 3,
                        'STREAMS', KEYS[1], '>')
if read then redis.call('XACK', KEYS[1], 'workers', read[1][2][1][1]) end
redis.call('XAUTOCLAIM', KEYS[1], 'workers', ARGV[1], 5, 0, 'COUNT', 10)"""
FILL = """
for number = 1, tonumber(ARGV[2]) do
  if ARGV[1] == 'SADD' then redis.call('SADD', KEYS[1], 'member' .. number)
  else redis.call(ARGV[1], KEYS[1], number, 'member' .. number) end
end"""
# For each kind of large value, the command that gives its size. The writers only add to them.
SIZE_COMMANDS = {"string": "STRLEN", "list": "LLEN", "hash": "HLEN", "set": "SCARD",
                 "zset": "ZCARD", "keys": "EXISTS"}


def _draw_group(draw):
    """Commands whose outcome depends on their order, the time or chance."""
    a, b, number = draw.randrange(100), draw.randrange(100), draw.randrange(10**6)
    payer, payee = draw.sample(ACCOUNTS, 2)
    value = draw.randbytes(draw.choices([3, 100, 3000, 200_000], [500, 400, 30, 1])[0])
    brief_ms, long_s = 1 + number % BRIEF_TTL_MS, 10**6 + number
    group = draw.choice([
        [("SET", f"s{a}", value, "EX", long_s)],
        [("SET", f"s{a}", value), ("APPEND", f"s{b}", number)],
        [("MSET", f"s{a}", number, f"s{b}", value)],
        [("SET", f"s{a}", number), ("RENAME", f"s{a}", f"renamed{b}")],
        [("GETEX", f"s{a}", "EX", long_s), ("UNLINK", f"s{b}")],
        [("COPY", f"h{a}", f"copy{b}", "DB", DATABASES[1], "REPLACE")],
        [("SET", f"brief{a}", number, "PX", brief_ms), ("INCR", f"brief{b}")],
        # These two are seldom written again, so a later write does not hide a difference.
        [("SET", f"rare:{number}", a, "PX", brief_ms)],
        [("INCRBY", f"tally:{number}", a)],
        [("INCRBYFLOAT", f"n{a}", 0.1), ("SETBIT", f"bits{a}", number % 9999, b % 2)],
        [("PFADD", f"sketch{a % 5}", number)],
        [("LPUSH", f"l{a}", value, number), ("LTRIM", f"l{a}", 0, 20)],
        [("LMOVE", f"l{a}", f"l{b}", "LEFT", "RIGHT")],
        [("SADD", f"set{a}", a, b, number), ("SPOP", f"set{b}", 2)],
        [("SINTERSTORE", f"common{a}", f"set{a}", f"set{b}")],
        [("HSET", f"h{a}", f"text{b % 9}", value), ("HINCRBY", f"h{b}", a % 9, 1)],
        [("HEXPIRE", f"h{a}", long_s, "FIELDS", 1, b % 9),
         ("HPEXPIRE", f"h{b}", brief_ms, "FIELDS", 1, a % 9)],
        [("ZINCRBY", f"z{a}", b / 7, number % 30), ("ZPOPMIN", f"z{b}")],
        [("GEOADD", f"places{a % 5}", a, b / 2, number % 50)],
        [("XADD", f"stream{a % 5}", "MAXLEN", "~", 150, "*", b, number)],
        [("EVAL", CONSUME, 1, f"stream{a % 5}", f"consumer{b % 3}")],
        [("MULTI",), ("DECRBY", payer, number), ("INCRBY", payee, number), ("EXEC",)],
        [("EVAL", TRANSFER, 3, payer, payee, f"log{a % 5}", number)],
        [draw.choice([("APPEND", "large:string", b), ("RPUSH", "large:list", b),
                      ("HSET", "large:hash", f"f{a}", b), ("SADD", "large:set", a),
                      ("ZADD", "large:zset", b, a)])],
    ])
    if draw.random() < 0.1:
        group = [("SELECT", DATABASES[1]), *group, ("SELECT", 0)]
    return [encode(*words) for words in group]


def _connect(server, **options):
    server = copy.copy(server)
    server._connections = []  # so that no other thread closes the socket
    return server.connect(**options)


@contextlib.contextmanager
def _until_refused():
    """Ends the block quietly if its server is gone, or does not accept writes at present."""
    try:
        yield
    except ConnectionError:
        time.sleep(0.02)
    except ReplyError as error:
        assert str(error).startswith(REFUSALS), error
        time.sleep(0.02)


class LargeWrite:
    """Replaces the large value of one kind with one of about `size` bytes."""

    def __init__(self, kind, size, draw):
        self.kind, self.size, self.key = kind, size, f"large:{kind}"
        self.block = draw.randbytes(1 << 16)
        self.length = {"string": size, "list": size // len(self.block), "keys": 1}.get(
            kind, size // 100)

    def commands(self):
        yield "UNLINK", self.key
        if self.kind == "string":
            yield "SET", self.key, self.block * (self.size // len(self.block))
        elif self.kind == "list":
            yield "RPUSH", self.key, *[self.block] * self.length
        elif self.kind == "keys":
            yield "MSET", self.key, 1, *(word for number in range(self.size // 400)
                                         for word in (f"small:{number}", self.block[:20]))
        else:
            command = {"hash": "HSET", "set": "SADD", "zset": "ZADD"}[self.kind]
            yield "EVAL", FILL, 1, self.key, command, self.length


class Ledger:
    """How many increments one connection has sent, and how many of them were acknowledged."""

    def __init__(self, name):
        self.keys = [f"ledger:{name}:{number}" for number in range(COUNTERS)]
        self.sent = self.acknowledged = 0
        self.replicated = 0  # the most that a replica is known to have applied
        self.large_write = None  # it precedes the first increment
        self.is_void = False  # FLUSHALL may have removed the counters

    def progress(self, client):
        """The number of increments that the server has. None if it is loading."""
        counts = keyspace.integers(client, self.keys)
        if counts is None or self.is_void:
            return None
        assert counts == sorted(counts, reverse=True) and counts[0] - counts[-1] <= 1, (
            f"{self.keys[0]} and its neighbours are no prefix of what was written: {counts}")
        return sum(counts)


class Load:
    """Writes to `target`, reconnecting whenever it fails or refuses, and reads from all servers."""

    def __init__(self, servers, seed):
        self.servers, self.draw = servers, random.Random(seed)
        self.groups = [_draw_group(self.draw) for _ in range(5000)]
        self.names = itertools.count()
        self.target, self.ledgers, self.jobs = None, [], []
        self.must_stop, self.is_flushing = threading.Event(), False

    @contextlib.contextmanager
    def running(self, target, large_write):
        self.target, self.ledgers = target, []
        self.must_stop.clear()
        with ThreadPoolExecutor(len(WRITERS) + 2) as pool:
            self.jobs = [pool.submit(self._write, random.Random(self.draw.random()), *pace)
                         for pace in WRITERS] + [pool.submit(self._read)]
            try:
                self.advance()
                self.jobs.append(pool.submit(self._write_large, large_write))
                yield
                self.advance()
            finally:
                self.must_stop.set()
        for job in self.jobs:
            job.result()
        time.sleep(2 * BRIEF_TTL_MS / 1000)

    def acknowledged(self):
        return sum(ledger.acknowledged for ledger in self.ledgers)

    def advance(self):
        """Waits until some more writes have been acknowledged."""
        goal = self.acknowledged() + 1000
        wait_until(lambda: any(job.done() and job.result() for job in self.jobs) or
                   self.acknowledged() >= goal, "more writes to be acknowledged")

    def await_large_write(self):
        wait_until(self.jobs[-1].done, "the large write")

    def flush(self, client, *options):
        self.is_flushing = True
        for ledger in self.ledgers:
            ledger.is_void = True
        client("FLUSHALL", *options)
        self.is_flushing = False

    def _open_ledger(self, client):
        client("SET", "writable", 1)  # a pipeline could otherwise be refused only in part
        ledger = Ledger(next(self.names))
        self.ledgers.append(ledger)
        if self.is_flushing:
            ledger.is_void = True
        return ledger

    def _send(self, client, ledger, groups):
        """Sends the groups of commands in one pipeline, with an increment after each."""
        requests = []
        for group in groups:
            requests += *group, encode("INCR", ledger.keys[ledger.sent % COUNTERS])
            ledger.sent += 1
        client.send_raw(b"".join(requests))
        for group in groups:
            for _ in range(len(group) + 1):
                # Another writer may have taken the key that RENAME needs.
                if isinstance(reply := client.read(), ReplyError) and "no such" not in str(reply):
                    raise reply
            ledger.acknowledged += 1

    def _write(self, draw, group_count, pause_s):
        while not self.must_stop.is_set():
            with _until_refused(), _connect(self.target) as client:
                ledger = self._open_ledger(client)
                while not self.must_stop.wait(pause_s):
                    self._send(client, ledger, draw.choices(self.groups, k=group_count))
                    if ledger.is_void:
                        break

    def _write_large(self, large_write):
        with _until_refused(), _connect(self.target) as client:
            ledger = self._open_ledger(client)
            ledger.large_write = large_write
            self._send(client, ledger, [[encode(*words) for words in large_write.commands()]])

    def _read(self):
        for server in itertools.cycle(self.servers):
            if self.must_stop.wait(0.01):
                return
            with _until_refused(), _connect(server, local=True) as client:
                balances = keyspace.integers(client, ACCOUNTS)
                assert not sum(balances or []), f"{server.address} shows half a transaction"
                for ledger in self.ledgers[-len(WRITERS) - 1:]:
                    ledger.progress(client)

    def note_replicated(self, client):
        """Records how far a replica has got, so that check() finds it if that is undone."""
        for ledger in self.ledgers:
            ledger.replicated = max(ledger.replicated, ledger.progress(client) or 0)

    def check(self, client, may_lose_writes):
        """Checks the primary against the ledgers, and removes their counters."""
        for ledger in self.ledgers:
            if not ledger.is_void:
                found = ledger.progress(client)
                assert found <= ledger.sent, "a write was applied twice"
                assert found >= ledger.replicated, "a replica was rolled back"
                assert found >= ledger.acknowledged or may_lose_writes, (
                    "an acknowledged write was lost")
                if found and (large := ledger.large_write):
                    assert client(SIZE_COMMANDS[large.kind], large.key) >= large.length
            client("DEL", *ledger.keys)
