"""Values of many shapes, written as fast as a server takes them, to test and measure memory.

A shape is a batch of commands, encoded once. Its number is put in the place of MARK each time it is
sent. Small values get new keys in each batch. Large collections grow side by side, so that their
parts share pages. Thinning removes three quarters of what a batch wrote.
"""

import collections
import itertools
import pathlib
import random
import re

from rig.resp import encode

MARK = "########"
CONNECTIONS = 4
BATCH_BYTES = 256 * 1024
COLLECTIONS = 128
END = encode("ECHO", "end of batch")

Shape = collections.namedtuple("Shape", "name writes thinning")


def _shape(name, writes, thinning):
    return Shape(name, *(b"".join(encode(*words) for words in commands)
                         for commands in (writes, thinning)))


def _most(things):
    return random.Random(len(things)).sample(things, len(things) * 3 // 4)


def _adding(kind, key, names):
    command = {"hash": "HSET", "set": "SADD", "list": "RPUSH", "zset": "ZADD"}[kind]
    words = {"hash": lambda name: (name, "v" * 20), "zset": lambda name: (len(name), name)}
    return command, key, *itertools.chain(*map(words.get(kind, lambda name: (name,)), names))


def _keys(name, command_for, bytes_per_key):
    keys = [f"{name}:{MARK}:{number}" for number in range(max(4, BATCH_BYTES // bytes_per_key))]
    return _shape(name, map(command_for, keys), [("DEL", key) for key in _most(keys)])


def strings(size, name_bytes=0):
    name = f"{size}-byte strings" + " with long names" * bool(name_bytes)
    return _keys(name.ljust(name_bytes), lambda key: ("SET", key, "v" * size),
                 size + name_bytes + 50)._replace(name=name)


def small(kind):
    names = [f"member {number}".ljust(30) for number in range(5)]
    return _keys(f"small {kind}", lambda key: _adding(kind, key, names), 300)


def large(kind):
    names = [f"{MARK}:{number}".ljust(70) for number in range(16)]
    keys = [f"large {kind}:{number}" for number in range(COLLECTIONS)]
    if kind == "list":
        names = [name if number % 4 == 0 else "thin".ljust(70) for number, name in enumerate(names)]
        thinning = [("LREM", key, 12, names[1]) for key in keys]
    else:
        command = {"hash": "HDEL", "set": "SREM", "zset": "ZREM"}[kind]
        thinning = [(command, key, *_most(names)) for key in keys]
    return _shape(f"large {kind}", [_adding(kind, key, names) for key in keys], thinning)


KINDS = ("hash", "set", "list", "zset")
ALL = [strings(100), strings(2000), strings(6000), strings(13000), strings(100_000),
       strings(10, name_bytes=700), *map(small, KINDS), *map(large, KINDS)]


class Writer:
    def __init__(self, server):
        self._sockets = [server.dial() for _ in range(CONNECTIONS)]

    def send(self, batch, numbers):
        """Sends the batch under each number, until one meets maxmemory. Returns how many went."""
        count, waiting = 0, collections.deque()
        for number, connection in zip(numbers, itertools.cycle(self._sockets)):
            if len(waiting) == CONNECTIONS and self._was_refused(waiting.popleft()):
                break
            connection.sendall(batch.replace(MARK.encode(), b"%08d" % number) + END)
            waiting.append(connection)
            count += 1
        for connection in waiting:
            self._was_refused(connection)
        return count

    def write(self, shape, size):
        """Writes about that many bytes of requests, or up to maxmemory. Returns the batches."""
        return range(self.send(shape.writes, range(size // len(shape.writes))))

    @staticmethod
    def _was_refused(connection):
        replies = b""
        while not replies.endswith(b"end of batch\r\n"):
            replies += (received := connection.recv(1 << 16))
            assert received, "the server has closed the connection"
        errors = set(re.findall(rb"^-(\w+)", replies, re.MULTILINE))
        assert errors <= {b"OOM"}, errors
        return bool(errors)


def take_peak_bytes(server):
    """The most that the server has had resident since the last call."""
    process = pathlib.Path(f"/proc/{server.pid}")
    peak = int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1]) * 1024
    (process / "clear_refs").write_text("5")
    return peak
