"""The stream commands. IDs are explicit or far in the future, so the clock decides none."""

from differential import Script

FUTURE_MS = 9_000_000_000_000
UINT64_MAX = 2**64 - 1
ODD_IDS = ["0", "0-0", "-", "+", "$", ">", "", "x", "1-", "-1", "1-2-3", "+3-+1", "007", " 4",
           "3-*", "(", "(-", UINT64_MAX + 1, f"2-{UINT64_MAX}", f"{UINT64_MAX}-{UINT64_MAX}"]
HOUR_MS = 3_600_000
# What the clock decides, and what depends on how the nodes are indexed.
UNCOMPARED = {b"idle", b"seen-time", b"radix-tree-nodes", b"radix-tree-keys"}
TIMES = {b"inactive", b"active-time"}


def key(draw):
    """Mostly from two, so that their groups and pending entries build up."""
    return draw.choice(draw.key_pool[:2]) if draw.chance(0.9) else draw.key()


def entry_id(draw):
    if draw.chance(0.04):
        return draw.choice(ODD_IDS)
    return draw.choice([1, 1, 1, 2, FUTURE_MS]) if draw.chance(0.1) else (
        f"{draw.choice([1, 1, 1, 1, 2, FUTURE_MS])}-{draw.randint(0, draw.choice([6, 25]))}")


def ids(draw):
    return draw.several(lambda: [entry_id(draw)], 5)


def counted_ids(draw):
    listed = ids(draw)
    return ["IDS", len(listed) if draw.chance(0.95) else draw.integer(0, 4), *listed]


def bound(draw, usual):
    return usual if draw.chance(0.5) else draw.choice(["", "", "("]) + str(entry_id(draw))


def group(draw):
    return draw.choice(["g"] * 8 + ["other", "other", ""])


def consumer(draw):
    return draw.choice(["ann", "ann", "bob", "cy", ""])


def fields(draw):
    if draw.chance(0.6):
        return ["f", draw.value()]
    return draw.several(lambda: [draw.choice(["f", "g", "", 17, "n" * 70]), draw.value()], 3)


def policy(draw, probability=0.15):
    return draw.options("KEEPREF", "DELREF", "ACKED", probability=probability)


def trimming(draw):
    exactness = draw.choice([[], ["="], ["~"], ["~"]])
    has_limit = draw.chance(0.3 if exactness == ["~"] else 0.02)
    limit = ["LIMIT", draw.integer(0, 12)] if has_limit else []
    strategy, threshold = draw.choice([("MAXLEN", draw.integer(0, 30)), ("MINID", entry_id(draw))])
    return [draw.any_case(strategy), *exactness, threshold, *limit, *policy(draw)]


def xadd(draw):
    options = [*draw.options("NOMKSTREAM", probability=0.1),
               *(trimming(draw) if draw.chance(0.1) else [])]
    return [key(draw), *options, "1-*" if draw.chance(0.9) else entry_id(draw), *fields(draw)]


def automatic(draw):
    """After an ID in the future, the automatic IDs just count up."""
    name = draw.key()
    producer = draw.choice(["p", "p", "q", ""])
    options = draw.choice([[], ["IDMP", producer, draw.randint(1, 4)], ["IDMPAUTO", producer]])
    return Script([["XADD", name, f"{FUTURE_MS}-*", "f", 0],
                   *[["XADD", name, *options, "*", "f", draw.randint(1, 3)] for _ in range(3)]])


def reading(draw, usual_ids, *options):
    keys = draw.several(lambda: [key(draw)], draw.choice([1, 1, 3]))
    after = [draw.choice(usual_ids) if draw.chance(0.8) else entry_id(draw) for _ in keys]
    return [*draw.options(["COUNT", draw.integer(-1, 4)], probability=0.7), *options, "STREAMS",
            *keys, *after]


def xreadgroup(draw):
    options = draw.options("NOACK", ["CLAIM", draw.choice([0, 0, HOUR_MS, -1, "x"])],
                           probability=0.15)
    return ["GROUP", group(draw), consumer(draw), *reading(draw, [">", ">", ">", 0], *options)]


def blocking(draw):
    wait = ["BLOCK", draw.choice([1, 1, 1, -1, "x", "1.5"])]
    words = draw.choice([["XREAD", *wait, *reading(draw, ["$", 0])],
                         ["XREADGROUP", *wait, *xreadgroup(draw)]])
    return Script([words] if draw.chance(0.1) else [["MULTI"], words, ["EXEC"]])


def min_idle(draw):
    return draw.choice([0, 0, 0, -5, HOUR_MS, "x"])


def by_known_consumer(draw):
    """Redis 7.0 creates a consumer at other moments, so it is sent only these forms."""
    name = draw.choice(["XREADGROUP", "XREADGROUP", "XCLAIM", "XAUTOCLAIM"])
    words = COMMANDS[name](draw)
    keys = words[words.index("STREAMS") + 1:] if name == "XREADGROUP" else words[:1]
    return Script([*(["XGROUP", "CREATECONSUMER", each, *words[1:3]] for each in keys),
                   [name, *words]])


def position(draw):
    return [key(draw), group(draw), draw.choice([0, 0, 0, "$", entry_id(draw)]),
            *draw.options(["ENTRIESREAD", draw.choice([-2, -1, 0, 1, 3, 500, "x"])],
                          probability=0.1)]


COMMANDS = {
    "XADD": xadd,
    "automatic IDs": automatic,
    "XLEN": lambda draw: [key(draw)],
    "XRANGE": lambda draw: [key(draw), bound(draw, "-"), bound(draw, "+"),
                            *draw.options(["COUNT", draw.integer(-1, 5)])],
    "XREVRANGE": lambda draw: [key(draw), bound(draw, "+"), bound(draw, "-"),
                               *draw.options(["COUNT", draw.integer(-1, 5)])],
    "XTRIM": lambda draw: [key(draw), *trimming(draw)],
    "XDEL": lambda draw: [key(draw), *ids(draw)],
    "XDELEX": lambda draw: [key(draw), *policy(draw, 0.3), *counted_ids(draw)],
    "XACKDEL": lambda draw: [key(draw), group(draw), *policy(draw, 0.3), *counted_ids(draw)],
    "XSETID": lambda draw: [key(draw), entry_id(draw), *draw.options(
        ["ENTRIESADDED", draw.choice([-1, 0, 5, 100, "x"])], ["MAXDELETEDID", entry_id(draw)])],
    "XREAD": lambda draw: reading(draw, [0, 0, "$", "+"]),
    "XREADGROUP": xreadgroup,
    "blocking reads": blocking,
    "known consumers": by_known_consumer,
    "XACK": lambda draw: [key(draw), group(draw), *ids(draw)],
    "XNACK": lambda draw: [key(draw), group(draw), draw.choice(["SILENT", "FAIL", "fatal"]),
                           *counted_ids(draw),
                           *draw.options("FORCE", ["RETRYCOUNT", draw.integer(-1, 5)])],
    "XCLAIM": lambda draw: [key(draw), group(draw), consumer(draw), min_idle(draw), *ids(draw),
                            *draw.options("FORCE", "JUSTID",
                                          ["TIME", draw.choice([5, 1000, -1, "x"])],
                                          ["IDLE", draw.choice([0, 2 * HOUR_MS, -5, "x"])],
                                          ["RETRYCOUNT", draw.integer(-1, 5)],
                                          ["LASTID", entry_id(draw)], probability=0.2)],
    "XAUTOCLAIM": lambda draw: [key(draw), group(draw), consumer(draw), min_idle(draw),
                                bound(draw, "-"),
                                *draw.options("JUSTID", ["COUNT", draw.choice([0, 1, 2, 5, "x"])])],
    "XPENDING": lambda draw: [key(draw), group(draw), *([] if draw.chance(0.3) else [
        *draw.options(["IDLE", min_idle(draw)]), bound(draw, "-"), bound(draw, "+"),
        draw.integer(-1, 30), *([consumer(draw)] if draw.chance(0.4) else [])])],
    "XGROUP CREATE": lambda draw: [*position(draw), *draw.options("MKSTREAM", probability=0.7)],
    "XGROUP SETID": position,
    "XGROUP DESTROY": lambda draw: [draw.key(), group(draw)],
    "XGROUP CREATECONSUMER": lambda draw: [key(draw), group(draw), consumer(draw)],
    "XGROUP DELCONSUMER": lambda draw: [key(draw), group(draw), consumer(draw)],
    "XINFO STREAM": lambda draw: [key(draw), *draw.choice(
        [[], ["FULL"], ["full", "COUNT", draw.integer(-1, 3)]])],
    "XINFO GROUPS": lambda draw: [key(draw)],
    "XINFO CONSUMERS": lambda draw: [key(draw), group(draw)],
    "XCFGSET": lambda draw: [draw.key(), *draw.options(
        ["IDMP-DURATION", draw.choice([0, 100, 5000, 86401])], ["IDMP-MAXSIZE", draw.integer(0, 3)],
        probability=0.6)],
    "XIDMPRECORD": lambda draw: [draw.key(), draw.choice(["p", "q", ""]), draw.randint(1, 4),
                                 f"{FUTURE_MS}-{draw.randint(0, 4)}"],
}
WEIGHTS = {"XADD": 14, "XREADGROUP": 4, "known consumers": 5, "XGROUP CREATE": 4, "XCLAIM": 2,
           "XPENDING": 2, "XINFO STREAM": 2}
MAKERS = ["XADD"]
READERS = {"stream": lambda name: ["XRANGE", name, "-", "+"]}
LISTENS = True


def described(reply, _words=None, name=None):
    """Turns XINFO's maps, flat or not, into dicts without the times."""
    if name in (b"entries", b"first-entry", b"last-entry"):
        return reply
    if name in TIMES:
        return reply == -1
    if name == b"pending" and isinstance(reply, list):
        return [[*each[:-2], each[-1]] for each in reply]
    if isinstance(reply, list) and reply and isinstance(reply[0], bytes):
        reply = dict(zip(reply[::2], reply[1::2]))
    if isinstance(reply, dict):
        return {field: described(value, name=field) for field, value in reply.items()
                if field not in UNCOMPARED}
    return list(map(described, reply)) if isinstance(reply, list) else reply


def without_idle_times(entries):
    return [[*each[:2], each[2] < 0, each[3]] if len(each) == 4 else each for each in entries]


def normalise_xreadgroup(reply, _words):
    if isinstance(reply, dict):
        return {name: without_idle_times(entries) for name, entries in reply.items()}
    return [[name, without_idle_times(entries)] for name, entries in reply] if isinstance(
        reply, list) else reply


NORMALISERS = {
    "XINFO": described,
    "XPENDING": lambda reply, words: without_idle_times(reply) if len(words) > 3 else reply,
    "XREADGROUP": normalise_xreadgroup,
}
