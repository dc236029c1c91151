"""The string commands."""

from differential import Script

EMPTY_DIGEST = "2d06800538d394c2"


def offset(draw):
    """Small, or beyond the limit on a string's size: those between would take too long."""
    if draw.chance(0.9):
        return draw.choice([0, 1, 5, 30, 250, 1020, 5000])
    return draw.choice([-1, 2**29, 2**32, 2**63 - 1, 2**63, "x"])


def pairs(draw):
    return draw.several(lambda: [draw.key(), draw.value()])


def set_options(draw):
    if draw.chance(0.3):
        return []
    return draw.options("NX", "XX", "GET", "KEEPTTL", comparison(draw), *draw.expiry_options(),
                        probability=0.17)


def comparison(draw):
    if draw.chance(0.6):
        return [draw.choice(["IFEQ", "IFNE"]), draw.choice(["v", "", draw.randint(-3, 3)])]
    return [draw.choice(["IFDEQ", "IFDNE"]), draw.choice([EMPTY_DIGEST, EMPTY_DIGEST.upper(), "x"])]


def msetex(draw):
    words = pairs(draw)
    return Script([["MSETEX", len(words) // 2 if draw.chance(0.9) else draw.choice([0, 9, "x"]),
                    *words, *draw.options("NX", "XX", "KEEPTTL", "GET", *draw.expiry_options(),
                                          probability=0.15)]])


def increx(draw):
    kind, number = draw.choice([("BYINT", draw.integer)] * 2 + [("BYFLOAT", draw.float)])
    key = draw.key()
    groups = [draw.options([kind, number()], probability=0.8),
              draw.options(["LBOUND", number()], ["UBOUND", number()], "SATURATE", probability=0.4),
              draw.options("PERSIST", "ENX", *draw.expiry_options(), probability=0.12)]
    arguments = [key, *(word for group in draw.sample(groups, 3) for word in group)]
    if draw.chance(0.5):
        return Script([["SET", key, number(), "KEEPTTL"], ["INCREX", *arguments]])
    return arguments


def longest_common_subsequence(draw):
    first, second = draw.key(), draw.key()
    texts = ("".join(draw.choices("abc", k=draw.randint(0, 30))) for _ in range(2))
    options = draw.options("LEN", "IDX", "WITHMATCHLEN", ["MINMATCHLEN", draw.integer(-1, 4)],
                           probability=0.45)
    return Script([["SET", first, next(texts), "XX"], ["SET", second, next(texts), "XX"],
                   ["LCS", first, second, *options]])


def growing_appends(draw):
    key = draw.key()
    return Script([["APPEND", key, draw.randbytes(draw.randint(0, 700))] for _ in range(4)] +
                  [["GET", key]])


COMMANDS = {
    "SET": lambda draw: [draw.key(), draw.value(), *set_options(draw)],
    "SETNX": lambda draw: [draw.key(), draw.value()],
    "SETEX": lambda draw: [draw.key(), draw.ttl(), draw.value()],
    "PSETEX": lambda draw: [draw.key(), draw.ttl(1000), draw.value()],
    "GET": lambda draw: [draw.key()],
    "GETDEL": lambda draw: [draw.key()],
    "GETSET": lambda draw: [draw.key(), draw.value()],
    "GETEX": lambda draw: [draw.key(), *draw.options("PERSIST", *draw.expiry_options(),
                                                     probability=0.2)],
    "MSET": pairs,
    "MSETNX": pairs,
    "MGET": lambda draw: draw.keys(8),
    "APPEND": lambda draw: [draw.key(), draw.value()],
    "STRLEN": lambda draw: [draw.key()],
    "SETRANGE": lambda draw: [draw.key(), offset(draw), draw.value()],
    "GETRANGE": lambda draw: [draw.key(), draw.integer(), draw.integer()],
    "SUBSTR": lambda draw: [draw.key(), draw.integer(), draw.integer()],
    "INCR": lambda draw: [draw.key()],
    "DECR": lambda draw: [draw.key()],
    "INCRBY": lambda draw: [draw.key(), draw.integer()],
    "DECRBY": lambda draw: [draw.key(), draw.integer()],
    "INCRBYFLOAT": lambda draw: [draw.key(), draw.float()],
    "INCREX": increx,
    "MSETEX": msetex,
    "DIGEST": lambda draw: [draw.key()],
    "DELEX": lambda draw: [draw.key(), *draw.options(comparison(draw), probability=0.8)],
    "LCS": longest_common_subsequence,
    "growing appends": growing_appends,
    "DEL": lambda draw: draw.keys(3),
    "PTTL": lambda draw: [draw.key()],
}
WEIGHTS = {"SET": 8, "GET": 2, "GETEX": 3, "DEL": 2, "PTTL": 3, "INCRBYFLOAT": 2,
           "INCREX": 4, "growing appends": 0.2}
MAKERS = ["SET"]
READERS = {"string": lambda key: ["GET", key]}
