"""The list commands, and their blocking forms where they need not wait."""

from differential import Script

ELEMENTS = [b"x", b"y", b"", b"7", b"07", b"-4096", b"hello world", 2**63 - 1]
BAD_TIMEOUTS = ["-1", "x", "", " 1", "nan", "-0.5"]


def element(draw):
    """Mostly from a few, so that searches find them. Long ones make a list outgrow one block."""
    if draw.chance(0.7):
        return draw.choice(ELEMENTS)
    return draw.randbytes(draw.choice([900, 3000, 9000])) if draw.chance(0.5) else draw.value()


def elements(draw):
    return [draw.key(), *draw.several(lambda: [element(draw)], draw.choice([1, 3, 20]))]


def end(draw):
    return draw.any_case(draw.choice(["LEFT", "RIGHT"]))


def count(draw):
    return [draw.integer(0, 6)] if draw.chance(0.5) else []


def several_keys(draw, end_word):
    """The arguments that LMPOP and ZMPOP share."""
    keys = draw.keys(3)
    key_count = len(keys) if draw.chance(0.9) else draw.integer(0, 5)
    return [key_count, *keys, end_word, *draw.options(["COUNT", draw.integer(0, 5)],
                                                      probability=0.5)]


def timeout(draw):
    return draw.choice(BAD_TIMEOUTS) if draw.chance(0.1) else "0.001"


def without_waiting(draw, words):
    """Within MULTI, or now and then with a timeout of a millisecond."""
    return Script([words] if draw.chance(0.02) else [["MULTI"], words, ["EXEC"]])


def blocking(draw):
    keys, wait = draw.keys(3), timeout(draw)
    return without_waiting(draw, draw.choice([
        ["BLPOP", *keys, wait], ["BRPOP", *keys, wait], ["BRPOPLPUSH", keys[0], draw.key(), wait],
        ["BLMOVE", keys[0], draw.key(), end(draw), end(draw), wait],
        ["BLMPOP", wait, *several_keys(draw, end(draw))]]))


COMMANDS = {
    "LPUSH": elements,
    "RPUSH": elements,
    "LPUSHX": elements,
    "RPUSHX": elements,
    "LPOP": lambda draw: [draw.key(), *count(draw)],
    "RPOP": lambda draw: [draw.key(), *count(draw)],
    "LMPOP": lambda draw: several_keys(draw, end(draw)),
    "LMOVE": lambda draw: [draw.key(), draw.key(), end(draw), end(draw)],
    "RPOPLPUSH": lambda draw: [draw.key(), draw.key()],
    "LLEN": lambda draw: [draw.key()],
    "LINDEX": lambda draw: [draw.key(), draw.integer()],
    "LSET": lambda draw: [draw.key(), draw.integer(), element(draw)],
    "LRANGE": lambda draw: [draw.key(), draw.integer(), draw.integer()],
    "LTRIM": lambda draw: [draw.key(), draw.integer(-20, 4), draw.integer(-4, 30)],
    "LINSERT": lambda draw: [draw.key(), draw.any_case(draw.choice(["BEFORE", "AFTER"])),
                             draw.choice(ELEMENTS), element(draw)],
    "LREM": lambda draw: [draw.key(), draw.choice([0, 1, -1, 2, -2, 2**63 - 1, "x"]),
                          draw.choice(ELEMENTS)],
    "LPOS": lambda draw: [draw.key(), draw.choice(ELEMENTS), *draw.options(
        ["RANK", draw.choice([1, 2, -1, -2, 0, 9, 2**63 - 1, "x"])],
        ["COUNT", draw.integer(-1, 4)], ["MAXLEN", draw.integer(-1, 12)], probability=0.4)],
    "blocking": blocking,
    "DEL": lambda draw: [draw.key()],
}
WEIGHTS = {"LPUSH": 4, "RPUSH": 4, "LPOS": 2, "LINSERT": 2, "blocking": 3}
MAKERS = ["RPUSH"]
READERS = {"list": lambda key: ["LRANGE", key, 0, -1]}
