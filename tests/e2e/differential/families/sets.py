"""The set commands, on sets of integers, small sets and large ones."""

from differential import Script, shape_only, unordered
from differential.families.hashes import sample_size, scan

INTEGERS = [0, 1, 2, 3, -1, 2**15 - 1, 2**15, -2**15 - 1, 2**31, -2**63, 2**63 - 1]
TEXTS = [b"m", b"key:1", b"", "01", "-0", 2**63, b"\x00\xff", b"m" * 64, b"m" * 65]


def member(draw):
    return draw.choice(INTEGERS if draw.chance(0.85) else TEXTS)


def members(draw):
    return [draw.key(), *draw.several(lambda: [member(draw)], 6)]


def many_members(draw):
    return Script([["SADD", draw.key(), *range(draw.choice([20, 126, 510, 600]))]])


def pop(draw):
    """What is popped differs, so it comes from a copy that then goes."""
    count = draw.choice([[], [], [0], [1], [3], [200], [2**63 - 1], [-1], ["x"], [1, 1]])
    return Script([["COPY", draw.key(), "popped"], ["SPOP", "popped", *count],
                   ["SCARD", "popped"], ["DEL", "popped"]])


def intersection_size(draw):
    keys = draw.keys(3)
    count = len(keys) if draw.chance(0.9) else draw.choice([0, -1, 1, 9, "x"])
    return [count, *keys, *draw.options(["LIMIT", draw.integer(-1, 4)])]


COMMANDS = {
    "SADD": members,
    "many members": many_members,
    "SREM": members,
    "SMOVE": lambda draw: [draw.key(), draw.key(), member(draw)],
    "SPOP": pop,
    "SISMEMBER": lambda draw: [draw.key(), member(draw)],
    "SMISMEMBER": members,
    "SCARD": lambda draw: [draw.key()],
    "SMEMBERS": lambda draw: [draw.key()],
    "SRANDMEMBER": lambda draw: [draw.key(), *draw.choice([[], [sample_size(draw)]])],
    "SSCAN": scan("SSCAN"),
    "SINTER": lambda draw: draw.keys(3),
    "SUNION": lambda draw: draw.keys(20 if draw.chance(0.1) else 3),
    "SDIFF": lambda draw: draw.keys(20 if draw.chance(0.2) else 3),
    "SINTERCARD": intersection_size,
    "SINTERSTORE": lambda draw: [draw.key(), *draw.keys(3)],
    "SUNIONSTORE": lambda draw: [draw.key(), *draw.keys(3)],
    "SDIFFSTORE": lambda draw: [draw.key(), *draw.keys(3)],
}
WEIGHTS = {"SADD": 8, "SREM": 2, "SMOVE": 2, "many members": 0.3}
NORMALISERS = {
    **dict.fromkeys(["SMEMBERS", "SINTER", "SUNION", "SDIFF"], unordered),
    "SPOP": shape_only,
    "SRANDMEMBER": shape_only,
    "SSCAN": lambda reply, words: [reply[0], unordered(reply[1])],
}
MAKERS = ["SADD"]
READERS = {"set": lambda key: ["SMEMBERS", key]}
