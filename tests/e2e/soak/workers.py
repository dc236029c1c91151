"""The soak's kinds of load. Each has databases of its own, and checks every reply that it gets.

A worker's step() does a short piece of work and returns what to count. finish() ends what it has
begun, and leaves nothing that is about to expire.
"""

import collections
import copy
import random
import socket
import struct
import time
import types

from differential import engine
from linearizability import checker, recorder
from rig import wait_until

RACED_DB, CHURN_DB, STORM_DB = 2, 3, 4
DATABASES = (*engine.DATABASES, RACED_DB, CHURN_DB, STORM_DB)
# Those that the soak empties before it measures memory.
SCRATCH_DATABASES = (*engine.DATABASES, RACED_DB)
LOOK_INTERVAL_S = 0.02


class Worker:
    def __init__(self, server, seed):
        self.server, self.draw = copy.copy(server), random.Random(seed)
        self.server._connections = []  # so that it closes only its own

    def connect(self, database):
        client = self.server.connect()
        client("SELECT", database)
        return client

    def finish(self):
        self.server.close_connections()


class _Comparison(engine.Comparison):
    """Keeps to the differential test's own databases."""

    def _generators(self):
        self.family = types.ModuleType("soak")
        self.family.USES = ["bitmaps", "expiry", "hashes", "hyperloglog", "keys", "lists",
                            "scripts", "sets", "sort", "strings", "transactions", "zsets"]
        return super()._generators()

    def _prepare(self):
        self._exchange([words for database in reversed(engine.DATABASES)
                        for words in (["SELECT", database], ["FLUSHDB"])])


class AllTypes(Worker):
    """Random commands of every type, transactions and scripts. Redis is the model."""

    def __init__(self, server, seed, oracle):
        super().__init__(server, seed)
        self.comparisons = [_Comparison("mixed", protocol, seed, self.server, oracle)
                            for protocol in (2, 3)]

    def step(self):
        comparison = self.draw.choice(self.comparisons)
        before = comparison.compared
        reports = comparison.run(engine.ROUND_STEPS)
        assert not reports, reports[0]
        return {"replies checked": comparison.compared - before}


class Racers(Worker):
    """Clients that race on a few keys, whose histories must be linearizable."""

    recorder = None

    def step(self):
        if not self.recorder:
            self.recorder = recorder.Recorder(self.server, self.draw.random())
            for connection in self.recorder.connections:
                connection("SELECT", RACED_DB)
        history = self.recorder.record()
        try:
            checker.check(history)
        except checker.Undecided:
            return {"histories undecided": 1}
        return {"histories checked": 1, "replies checked": sum(map(len, history))}

    def finish(self):
        self.recorder = None
        super().finish()


class Churn(Worker):
    """Short connections, which end in every way and in the middle of things."""

    ENDINGS = [b"", b"*3\r\n$3\r\nSET\r\n$5\r\nlarge\r\n$90000\r\nunfinished", b"GET large\r\n" * 4,
               b"WATCH visits\r\nMULTI\r\nINCR visits\r\n", b"BLPOP nothing 0\r\n",
               b"SUBSCRIBE soak\r\n", b"CLIENT TRACKING ON\r\nGET visits\r\n", b"QUIT\r\n"]
    visits, large = 0, None

    def step(self):
        client = self.server.connect()
        previous, self.large = self.large, self.draw.randbytes(self.draw.choice([9, 3000, 90000]))
        self.visits += 1
        replies = client.pipeline([("SELECT", CHURN_DB), ("INCR", "visits"),
                                   ("SET", "large", self.large, "GET")])
        assert replies == ["OK", self.visits, previous]
        client.send_raw(self.draw.choice(self.ENDINGS))
        if self.draw.random() < 0.5:  # a reset
            client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.server.close_connections()
        return {"connections": 1, "replies checked": len(replies)}

    def finish(self):
        self.connect(CHURN_DB)("DEL", "large")
        self.large = None
        super().finish()


class Storms(Worker):
    """Writes many keys that expire together, among persistent keys that must stay intact."""

    BATCH = 1000

    def __init__(self, server, seed, crowd_keys):
        super().__init__(server, seed)
        self.lasting = {f"lasting:{number}": b"%d" % number * (1 + number % 30)
                        for number in range(crowd_keys // 20)}
        self.connect(STORM_DB)("MSET", *(word for pair in self.lasting.items() for word in pair))
        self.crowd_keys, self.client = crowd_keys, None
        self.crowd, self.to_write = [], collections.deque()
        self.deadline_ms, self.value = 0, b""

    def step(self):
        self.client = self.client or self.connect(STORM_DB)
        if not self.crowd:
            first = self.draw.randrange(10**9)
            self.crowd = [f"crowd:{number}" for number in range(first, first + self.crowd_keys)]
            self.to_write.extend(range(0, self.crowd_keys, self.BATCH))
            self.value = self.draw.randbytes(self.draw.choice([8, 40, 200]))
            self.deadline_ms = self.client.now_ms() + self.crowd_keys // 10
        if self.to_write:
            keys = self.crowd[(first := self.to_write.popleft()):first + self.BATCH]
            pairs = (word for key in keys for word in (key, self.value))
            assert self.client("MSETEX", len(keys), *pairs, "PXAT", self.deadline_ms) == 1
            return {"replies checked": 1}
        if self._look():
            time.sleep(LOOK_INTERVAL_S)
            return {"replies checked": 1}
        self._await_drain()
        return {"storms": 1}

    def _look(self):
        """Returns whether the storm's keys are live. They must expire together, and on time."""
        lasting = self.draw.sample(list(self.lasting), 20)
        before, values, after = self.client.now_ms(), self.client(
            "MGET", *lasting, *self.draw.sample(self.crowd, 20)), self.client.now_ms()
        assert values[:20] == [self.lasting[key] for key in lasting]
        lives = values[20] is not None
        assert values[20:] == [self.value if lives else None] * 20
        assert before <= self.deadline_ms if lives else after > self.deadline_ms
        return lives

    def _await_drain(self):
        wait_until(lambda: self.client("DBSIZE") == len(self.lasting), "the storm to drain")
        self.crowd = []
        self.to_write.clear()

    def finish(self):
        if self.client:
            self._await_drain()
        self.client = None
        super().finish()
