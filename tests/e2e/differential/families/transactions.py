"""MULTI, EXEC, DISCARD and WATCH around the string, key and database commands."""

from differential import Script
from differential.families import strings

QUEUED = ["SET", "GET", "INCR", "APPEND", "MSET", "MGET", "DEL", "GETDEL", "SETNX", "GETEX"]
OTHERS = [["PING"], ["DBSIZE"], ["SELECT", 1], ["SELECT", 0], ["SELECT", 99], ["FLUSHDB"],
          ["SWAPDB", 0, 1], ["UNWATCH"], ["MULTI"], ["WATCH", "a"], ["NOSUCH", "x"], ["GET"]]


def command(draw):
    if draw.chance(0.15):
        return draw.choice(OTHERS)
    name = draw.choice(QUEUED)
    return [name, *strings.COMMANDS[name](draw)]


def transaction(draw):
    watch = [["WATCH", *draw.keys(3)]] if draw.chance(0.5) else []
    between = [command(draw) for _ in range(draw.choice([0, 0, 1, 3]))]
    queued = [command(draw) for _ in range(draw.randint(0, 6))]
    end = draw.choice([["EXEC"]] * 8 + [["DISCARD"], ["EXEC", "now"]])
    return Script([*watch, *(words for words in between if words != ["MULTI"]), ["MULTI"], *queued,
                   end])


COMMANDS = {
    "transaction": transaction,
    "WATCH": lambda draw: draw.keys(3),
    "UNWATCH": lambda draw: [],
    "DISCARD": lambda draw: [],
    "stray EXEC": lambda draw: Script([["EXEC"]]),
}
WEIGHTS = {"transaction": 10}
USES = ["strings"]
