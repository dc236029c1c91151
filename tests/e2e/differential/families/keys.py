"""The commands on keys of any type."""

from differential import Script, shape_only, unordered

TYPES = ["string", "STRING", "list", "hash", "set", "zset"]


def scan(draw):
    """With this COUNT, one call sees the whole of so small a keyspace."""
    options = draw.options(["MATCH", draw.pattern()], ["TYPE", draw.choice(TYPES)], probability=0.4)
    if draw.chance(0.2):
        return Script([draw.choice([
            ["SCAN"], ["SCAN", "x"], ["SCAN", "1.5"], ["SCAN", 2**64], ["SCAN", 0, "COUNT"],
            ["SCAN", 0, "COUNT", 0], ["SCAN", 0, "COUNT", -1], ["SCAN", 0, "COUNT", "x"],
            ["SCAN", ""], ["SCAN", -1], ["SCAN", 0, "NOVALUES"],
            ["SCAN", 0, "MATCH"], ["SCAN", 0, "junk", 1]])])
    return Script([["SCAN", 0, "COUNT", 100_000, *options]])


COMMANDS = {
    "SET": lambda draw: [draw.key(), draw.value(), *draw.options(["EX", draw.ttl()])],
    "GET": lambda draw: [draw.key()],
    "TTL": lambda draw: [draw.key()],
    "DEL": lambda draw: draw.keys(),
    "UNLINK": lambda draw: draw.keys(),
    "EXISTS": lambda draw: draw.keys(),
    "TOUCH": lambda draw: draw.keys(),
    "TYPE": lambda draw: [draw.key()],
    "RENAME": lambda draw: [draw.key(), draw.key()],
    "RENAMENX": lambda draw: [draw.key(), draw.key()],
    "COPY": lambda draw: [draw.key(), draw.key(),
                          *draw.options("REPLACE", ["DB", draw.database()])],
    "KEYS": lambda draw: [draw.pattern()],
    "SCAN": scan,
    "RANDOMKEY": lambda draw: [],
}
WEIGHTS = {"SET": 8, "COPY": 2, "KEYS": 2, "SCAN": 2}
NORMALISERS = {
    "KEYS": unordered,
    "SCAN": lambda reply, words: [reply[0], unordered(reply[1])],
    "RANDOMKEY": shape_only,
}
