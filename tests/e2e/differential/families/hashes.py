"""The hash commands, on small and large hashes."""

from differential import Script, shape_only, unordered, unordered_pairs

FIELDS = [b"f", b"g", b"key:1", b"key:2", b"", 0, 7, -1, 4096, "07", 2**40, b"\x00\xff", b"n" * 64]


def field(draw):
    return draw.choice(FIELDS) if draw.chance(0.98) else b"n" * 65


def value(draw):
    return draw.value() if draw.chance(0.5) else draw.randint(-200, 200)


def pairs(draw):
    return [draw.key(), *draw.several(lambda: [field(draw), value(draw)])]


def one_field(draw):
    return [draw.key(), field(draw)]


def fields(draw):
    return [draw.key(), *draw.several(lambda: [field(draw)], 6)]


def many_fields(draw):
    count = draw.choice([100, 510, 600])
    return Script([["HSET", draw.key(), *(word for n in range(count) for word in (n, n * n))]])


def amount(draw):
    """Finite: 7.0 leaves an empty hash behind when it refuses an infinite one."""
    number = draw.float()
    return 0.5 if "inf" in str(number) else number


def sample_size(draw):
    return draw.choice([0, 1, 2, 5, 1000, -1, -3, -40, "x", "", 2**63 - 1, 2**63])


def scan(name):
    """With this COUNT, one call sees the whole collection."""
    def generate(draw):
        if draw.chance(0.2):
            return Script([[name, draw.key(), *draw.choice([
                [], ["x"], [0, "COUNT"], [0, "COUNT", 0], [0, "COUNT", "x"], [0, "MATCH"],
                [0, "TYPE", "string"], [-1], [""]])]])
        return Script([[name, draw.key(), 0, "COUNT", 100_000,
                        *draw.options(["MATCH", draw.pattern()], probability=0.5),
                        *draw.options("NOVALUES", probability=0.2)]])
    return generate


COMMANDS = {
    "HSET": pairs,
    "HMSET": pairs,
    "many fields": many_fields,
    "HSETNX": lambda draw: [*one_field(draw), value(draw)],
    "HINCRBY": lambda draw: [*one_field(draw), draw.integer()],
    "HINCRBYFLOAT": lambda draw: [*one_field(draw), amount(draw)],
    "HDEL": fields,
    "HGET": one_field,
    "HMGET": fields,
    "HEXISTS": one_field,
    "HSTRLEN": one_field,
    "HLEN": lambda draw: [draw.key()],
    "HGETALL": lambda draw: [draw.key()],
    "HKEYS": lambda draw: [draw.key()],
    "HVALS": lambda draw: [draw.key()],
    "HRANDFIELD": lambda draw: [draw.key(), *draw.choice([
        [], [sample_size(draw)], [sample_size(draw), draw.any_case("WITHVALUES")]])],
    "HSCAN": scan("HSCAN"),
    "DEL": lambda draw: [draw.key()],
    "COPY": lambda draw: [draw.key(), draw.key(), "REPLACE"],
}
WEIGHTS = {"HSET": 4, "HDEL": 3, "HINCRBY": 2, "many fields": 0.1, "COPY": 0.3, "DEL": 0.5}
NORMALISERS = {
    "HGETALL": unordered_pairs,
    "HKEYS": unordered,
    "HVALS": unordered,
    "HRANDFIELD": shape_only,
    "HSCAN": lambda reply, words: [reply[0], (
        unordered if b"NOVALUES" in map(bytes.upper, words) else unordered_pairs)(reply[1])],
}
MAKERS = ["HSET"]
READERS = {"hash": lambda key: ["HGETALL", key]}
