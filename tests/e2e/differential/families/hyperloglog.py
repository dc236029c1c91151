"""HyperLogLogs: equal counts, and equal bytes."""

from differential import Script


def elements(draw):
    count = draw.choice([0, 1, 1, 3, 40] if draw.chance(0.93) else [700, 2000])
    return [draw.key(), *(draw.choice([draw.randint(0, 50), draw.randbytes(draw.randint(0, 20))])
                          for _ in range(count))]


def damaged(draw):
    key = draw.key()
    damage = draw.choice([["APPEND", key, "hello"], ["SETRANGE", key, 4, "\2"],
                          ["SETRANGE", key, 4, "\0"], ["SETRANGE", key, 0, "h"]])
    return Script([["DEL", key], ["PFADD", key, 1, 2], damage, ["PFCOUNT", key],
                   ["PFMERGE", draw.key(), key], ["DEL", key]])


COMMANDS = {
    "PFADD": elements,
    "PFCOUNT": lambda draw: draw.keys(2),
    "PFMERGE": lambda draw: draw.keys(3),
    "damaged": damaged,
    "GET": lambda draw: [draw.key()],
    "DEL": lambda draw: [draw.key()],
}
WEIGHTS = {"PFADD": 4, "PFCOUNT": 3, "damaged": 0.1}
