"""Data that takes every encoding that Redis has for our types.

The files in fixtures/ hold just this, as other servers save it. To make one, start that server:

    PYTHONPATH=tests/e2e python3 -m persistence.samples PORT [libraries] [field-deadlines]
"""

import random
import socket
import sys

from persistence import FAR_MS, run_all
from rig import Connection

LIBRARY = "#!lua name=sample\nredis.register_function('answer', function() return 42 end)"
INTEGERS = [0, 12, 13, -1, 127, 128, -129, 4095, -4097, 32767, 32768, -2**23, 2**23, 2**31 - 1,
            2**31, -2**63, 2**63 - 1]
TEXTS = ["", "007", "-0", "1.5", "x" * 63, "y" * 64, b"\x00\xff\r\n"]
LONG = [random.Random(1).randbytes(300), "z" * 5000, "w" * 17000]
SCORES = [0, -1, 1.5, 0.1, 1e300, -2.5e-300, 2**53, "inf", "-inf"]


def _pairs(names):
    return [word for number, name in enumerate(names) for word in (name, names[-1 - number])]


def commands(libraries=True, field_deadlines=False):
    short = INTEGERS + TEXTS
    scored = [word for number, score in enumerate(SCORES) for word in (score, short[-number])]
    yield from (("SET", f"string:{number}", value) for number, value in enumerate(short + LONG))
    yield from (("SET", key, "the key is odd") for key in ["", 12345, "k" * 600, b"\xff\x00"])
    yield "SET", "timed", 1
    yield "PEXPIREAT", "timed", FAR_MS + 1
    yield "SET", "timed:far", 1
    yield "PEXPIREAT", "timed:far", 2**62
    yield "RPUSH", "list:small", *short
    yield "RPUSH", "list:nodes", *LONG, *short, *LONG
    yield "PEXPIREAT", "list:nodes", FAR_MS + 2
    for bits in (15, 31, 63):
        yield "SADD", f"set:{bits}", *(value for value in INTEGERS if -2**bits <= value < 2**bits)
    yield "SADD", "set:small", *short
    yield "SADD", "set:large", *short, *LONG
    yield "ZADD", "zset:small", *scored
    yield "ZADD", "zset:large", *scored, 7, LONG[0]
    yield "HSET", "hash:small", *_pairs(short)
    yield "HSET", "hash:large", *_pairs(short + LONG[:2])
    yield "SELECT", 9
    yield "SET", "elsewhere", 9
    if field_deadlines:
        for key, value in (("fields:small", "v"), ("fields:large", LONG[0])):
            yield "HSET", key, "lasting", value, "first", 1, "last", 2
            yield "HPEXPIREAT", key, FAR_MS, "FIELDS", 1, "first"
            yield "HPEXPIREAT", key, FAR_MS + 2**33, "FIELDS", 1, "last"
    yield "SELECT", 0
    if libraries:
        yield "FUNCTION", "LOAD", LIBRARY


def large_commands():
    """What takes several steps to save, and several batches to load."""
    yield "SET", "large:string", random.Random(2).randbytes(700_000)
    yield "RPUSH", "large:list", *range(20_000)
    yield "SADD", "large:set", *(f"m{number}" for number in range(5000))
    yield "ZADD", "large:zset", *(word for number in range(5000) for word in (number % 97, number))
    yield "HSET", "large:hash", *range(10_000)
    for number in range(3000):
        yield "SET", f"many:{number}", number, "PXAT", FAR_MS + number


if __name__ == "__main__":
    with Connection(socket.create_connection(("127.0.0.1", int(sys.argv[1])))) as client:
        run_all(client, [*commands("libraries" in sys.argv, "field-deadlines" in sys.argv),
                         ("SAVE",)])
