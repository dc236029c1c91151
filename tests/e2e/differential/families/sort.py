"""SORT and SORT_RO. Each step makes its source anew, so that the order is always defined."""

from differential import Script

NUMBERS = ["1", "2", "3", "10", "-5", "2.5", "2.50", "1e2", "inf"]
WORDS = ["a", "b", "B", "ab", "1e999", "nan", " 4", ""]
PATTERNS = ["w:*", "h:*->f", "h:*->missing", "h:*->", "h:*", "w:*->f", "none:*", "#", "nosort"]
# Redis's SORT takes an earlier command's ERANGE for its own. Reading a score clears it.
CLEAR_ERRNO = ["ZADD", "absent", "XX", "1.5", "member"]


def weights(draw):
    name = draw.choice(NUMBERS + WORDS)
    weight = draw.choice(NUMBERS if draw.chance(0.97) else WORDS)
    return Script([draw.choice([["SET", f"w:{name}", weight], ["HSET", f"h:{name}", "f", weight],
                                ["SET", f"w:{name}", "0" * 30 + "7"], ["DEL", f"w:{name}"]])])


def sort(draw):
    key = draw.key()
    elements = draw.choices(NUMBERS + (WORDS if draw.chance(0.2) else []), k=draw.randint(1, 12))
    maker = draw.choice([["RPUSH", key, *elements], ["SADD", key, *elements], ["SET", key, 1],
                         ["ZADD", key, *(word for each in elements
                                         for word in (draw.randint(0, 3), each))], ["DEL", key]])
    by = draw.choice(PATTERNS) if draw.chance(0.5) else None
    stores = draw.chance(0.4) or (maker[0] == "SADD" and by is not None and "*" not in by)
    window = ["LIMIT", draw.choice([-1, 0, 1, 3, 50, "x"]), draw.choice([-1, 0, 1, 4, 50])]
    # Redis leaves the order of equal texts to its sorting algorithm.
    may_tie = by is not None and "*" in by
    options = draw.options("ASC", "DESC", window, ["GET", draw.choice(PATTERNS)],
                           ["GET", draw.choice(PATTERNS)])
    # Redis collates in the oracle's locale unless it stores, so texts are compared only then.
    if stores and draw.chance(0.4) and not may_tie:
        options.append("ALPHA")
    options += (["BY", by] if by else []) + (["STORE", draw.key()] if stores else [])
    name = "SORT_RO" if draw.chance(0.2) else "SORT"
    return Script([["DEL", key], maker, CLEAR_ERRNO,
                   [name, key, *options, *draw.options("junk", "LIMIT", probability=0.02)]])


COMMANDS = {"weights": weights, "sort": sort}
WEIGHTS = {"sort": 2}
