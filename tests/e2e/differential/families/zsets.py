"""The sorted-set commands. Scores are eighths, which Redis 7.0 and 8.8 write alike."""

import re

from differential import Script, shape_only
from differential.families.lists import several_keys, timeout, without_waiting

MEMBERS = [b"a", b"b", b"c", b"ab", b"", b"7", b"07", b"10", b"-1", b"\xff", b"a\x00b"]
BAD_SCORES = ["nan", "x", "", " 1", "1 ", "1e5000", "(1"]
WRITTEN_DIFFERENTLY = re.compile(rb"-0|-?\d{17,}|-?\d+\.\d{4,}(e-\d+)?|-?\d(\.\d+)?e\+\d+")


def member(draw):
    """A long one takes the set out of its compact form."""
    return draw.choice(MEMBERS) if draw.chance(0.9) else b"m%d" % draw.randint(0, 200) * (
        30 if draw.chance(0.3) else 1)


def score(draw):
    if draw.chance(0.9):
        return draw.randint(-3, 6) if draw.chance(0.6) else draw.randint(-400, 400) / 8
    return draw.choice(["inf", "-inf", "+inf", "0x10", "3e3", 2**31, *BAD_SCORES])


def zadd(draw):
    options = draw.options("NX", "XX", "GT", "LT", "CH", "INCR", probability=0.1)
    if draw.chance(0.03):
        return [draw.key(), *(word for number in range(draw.randint(100, 200))
                              for word in (draw.randint(-20, 20), f"m{number}"))]
    return [draw.key(), *options,
            *draw.several(lambda: [score(draw), member(draw)], 1 if "INCR" in options else 5)]


def score_bounds(draw):
    return [draw.choice(["", "", "("]) + str(score(draw) if draw.chance(0.7) else extreme)
            for extreme in draw.choice([("-inf", "+inf"), ("+inf", "-inf")])]


def member_bounds(draw):
    return [draw.choice([b"[", b"("]) + member(draw) if draw.chance(0.7) else
            draw.choice(["-", "+", "-", "+", "", "a", "+a"]) for _ in range(2)]


def limit(draw):
    return ["LIMIT", draw.integer(-1, 4), draw.integer(-2, 5)]


def range_by_rank_or_score(draw, *extra):
    if draw.chance(0.5):
        return [draw.integer(), draw.integer(), *draw.options("REV", *extra),
                *draw.options(limit(draw), probability=0.05)]
    return [*score_bounds(draw), "BYSCORE", *draw.options("REV", limit(draw), *extra)]


def by_member(draw):
    """These are defined only where all scores are equal, so the key is made anew."""
    key, bounds, limited = draw.key(), member_bounds(draw), draw.options(limit(draw))
    members = draw.several(lambda: [0, member(draw)], draw.choice([5, 20, 300]))
    return Script([["DEL", key], ["ZADD", key, *members], draw.choice([
        ["ZRANGEBYLEX", key, *bounds, *limited], ["ZREVRANGEBYLEX", key, *bounds, *limited],
        ["ZRANGE", key, *bounds, "BYLEX", *limited, *draw.options("REV", "WITHSCORES")],
        ["ZRANGESTORE", draw.key(), key, *bounds, "BYLEX", *limited, *draw.options("REV")],
        ["ZLEXCOUNT", key, *bounds], ["ZREMRANGEBYLEX", key, *bounds]])])


def sources(draw, *extra, weighs=True):
    """No weight is negative, which would make a zero that the two versions write differently."""
    keys = draw.keys(3)
    weights = [draw.choice([1, 2, 3, "inf", 1, 2, "x"]) for _ in keys]
    weighing = [["WEIGHTS", *weights],
                ["AGGREGATE", draw.choice(["SUM", "MIN", "max", "COUNT", "x"])]]
    return [len(keys) if draw.chance(0.9) else draw.integer(0, 4), *keys,
            *draw.options(*extra, *(weighing if weighs or draw.chance(0.1) else []))]


def end(draw):
    return draw.any_case(draw.choice(["MIN", "MAX"]))


def blocking(draw):
    keys, wait = draw.keys(3), timeout(draw)
    return without_waiting(draw, draw.choice([
        ["BZPOPMIN", *keys, wait], ["BZPOPMAX", *keys, wait],
        ["BZMPOP", wait, *several_keys(draw, end(draw))]]))


def zrandmember(draw):
    count = draw.choice([0, 1, 2, 5, 1000, -1, -7, "x"])
    return Script([["ZRANDMEMBER", draw.key(), *draw.choice([
        [], [count], [count, "WITHSCORES"], [count, "junk"]])]])


def zscan(draw):
    """With this COUNT, one call sees the whole set."""
    return Script([["ZSCAN", draw.key(), draw.choice([0, 0, 0, "x"]), "COUNT", 100_000,
                    *draw.options(["MATCH", draw.pattern()])]])


def scanned(reply, _words):
    return [reply[0], sorted((name, float(text)) for name, text in zip(*[iter(reply[1])] * 2))]


def by_value(reply, _words=None):
    """Spoiled arguments make huge scores and negative zeros, whose text depends on the version."""
    if isinstance(reply, list):
        return type(reply)(map(by_value, reply))
    text = getattr(reply, "text", reply)
    if isinstance(text, bytes) and (WRITTEN_DIFFERENTLY.fullmatch(text) or text == b"0"):
        return getattr(reply, "kind", b"$"), float(text)
    return reply


COMMANDS = {
    "ZADD": zadd,
    "ZINCRBY": lambda draw: [draw.key(), score(draw), member(draw)],
    "ZREM": lambda draw: [draw.key(), *draw.several(lambda: [member(draw)])],
    "ZCARD": lambda draw: [draw.key()],
    "ZSCORE": lambda draw: [draw.key(), member(draw)],
    "ZMSCORE": lambda draw: [draw.key(), *draw.several(lambda: [member(draw)])],
    "ZRANK": lambda draw: [draw.key(), member(draw), *draw.options("WITHSCORE")],
    "ZREVRANK": lambda draw: [draw.key(), member(draw), *draw.options("WITHSCORE")],
    "ZRANGE": lambda draw: [draw.key(), *range_by_rank_or_score(draw, "WITHSCORES")],
    "ZRANGESTORE": lambda draw: [draw.key(), draw.key(), *range_by_rank_or_score(draw)],
    "ZREVRANGE": lambda draw: [draw.key(), draw.integer(), draw.integer(),
                               *draw.options("WITHSCORES")],
    "ZRANGEBYSCORE": lambda draw: [draw.key(), *score_bounds(draw),
                                   *draw.options("WITHSCORES", limit(draw))],
    "ZREVRANGEBYSCORE": lambda draw: [draw.key(), *score_bounds(draw),
                                      *draw.options("WITHSCORES", limit(draw))],
    "ZCOUNT": lambda draw: [draw.key(), *score_bounds(draw)],
    "ZREMRANGEBYRANK": lambda draw: [draw.key(), draw.integer(), draw.integer()],
    "ZREMRANGEBYSCORE": lambda draw: [draw.key(), *score_bounds(draw)],
    "by member": by_member,
    "ZPOPMIN": lambda draw: [draw.key(), *([draw.integer(0, 4)] if draw.chance(0.5) else [])],
    "ZPOPMAX": lambda draw: [draw.key(), *([draw.integer(0, 4)] if draw.chance(0.5) else [])],
    "ZMPOP": lambda draw: several_keys(draw, end(draw)),
    "blocking": blocking,
    "ZUNION": lambda draw: sources(draw, "WITHSCORES"),
    "ZINTER": lambda draw: sources(draw, "WITHSCORES"),
    "ZDIFF": lambda draw: sources(draw, "WITHSCORES", weighs=False),
    "ZINTERCARD": lambda draw: sources(draw, ["LIMIT", draw.integer(-1, 3)], weighs=False),
    "ZUNIONSTORE": lambda draw: [draw.key(), *sources(draw)],
    "ZINTERSTORE": lambda draw: [draw.key(), *sources(draw)],
    "ZDIFFSTORE": lambda draw: [draw.key(), *sources(draw, weighs=False)],
    "SADD": lambda draw: [draw.key(), *draw.several(lambda: [member(draw)])],
    "ZRANDMEMBER": zrandmember,
    "ZSCAN": zscan,
    "DEL": lambda draw: [draw.key()],
}
WEIGHTS = {"ZADD": 14, "ZINCRBY": 3, "ZRANGE": 3, "by member": 2, "blocking": 2, "DEL": 2,
           "SADD": 0.5}
NORMALISERS = {"ZRANDMEMBER": shape_only, "ZSCAN": scanned, **dict.fromkeys(
    "ZADD ZINCRBY ZSCORE ZMSCORE ZRANGE ZREVRANGE ZRANGEBYSCORE ZREVRANGEBYSCORE ZPOPMIN ZPOPMAX "
    "ZMPOP BZPOPMIN BZPOPMAX BZMPOP ZUNION ZINTER ZDIFF".split(), by_value)}
MAKERS = ["ZADD"]
READERS = {"zset": lambda key: ["ZRANGE", key, 0, -1, "WITHSCORES"]}
