"""BITCOUNT and PFCOUNT on values long enough for each of their vector loops."""

import random

import pytest

REGISTERS = 1 << 14


def dense_sketch(ranks):
    bits = sum(rank << 6 * index for index, rank in enumerate(ranks))
    return b"HYLL" + bytes(11) + b"\x80" + bits.to_bytes(REGISTERS * 6 // 8, "little")


@pytest.mark.servers("kernel")
def test_bits_are_counted_between_any_two_bytes(client):
    draw = random.Random(1)
    value = draw.randbytes(5000) + b"\xff" * 5000
    client("SET", "bits", value)
    for _ in range(200):
        first, last = sorted(draw.sample(range(len(value)), 2))
        ones = int.from_bytes(value[first:last + 1], "big").bit_count()
        assert client("BITCOUNT", "bits", first, last) == ones


@pytest.mark.servers("kernel")
@pytest.mark.parametrize("lowest", [0, 3, 4, 17, 30])
def test_dense_sketches_are_counted_as_in_redis(client, oracle, lowest):
    draw, theirs = random.Random(lowest), oracle.connect()
    sketches = {"even": [lowest] * REGISTERS,
                "usual": [min(lowest + int(draw.expovariate(0.7)), 51) for _ in range(REGISTERS)],
                "spread": [draw.randrange(lowest, 52) for _ in range(REGISTERS)]}
    for name, ranks in sketches.items():
        for each in client, theirs:
            each("SET", name, dense_sketch(ranks))
    for names in ["even"], ["usual"], ["spread"], ["even", "usual"], ["usual", "spread"]:
        assert client("PFCOUNT", *names) == theirs("PFCOUNT", *names)
