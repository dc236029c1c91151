"""The commands on strings as bits."""

from differential import Script

OPERATORS = ["AND", "OR", "XOR", "NOT", "DIFF", "DIFF1", "ANDOR", "ONE"]
TYPES = ["i1", "u1", "i5", "u8", "i8", "u13", "i16", "u31", "i32", "u63", "i63", "i64"]


def offset(draw):
    """Small, or beyond the limit on a string's size: those between would take too long."""
    if draw.chance(0.93):
        return draw.randint(0, draw.choice([20, 100, 1000, 40_000]))
    return draw.choice([-1, 2**32, 2**63 - 1, 2**63, "x", "", "#", "#-1"])


def bit(draw):
    return draw.choice([0, 1]) if draw.chance(0.95) else draw.choice([2, -1, "x"])


def bit_range(draw):
    ends = [draw.integer(-reach, reach) for reach in draw.choices([5, 90, 2000], k=2)]
    unit = draw.any_case(draw.choice(["BIT", "BIT", "BYTE"]))
    return [*ends, unit][:draw.choice([0, 1, 2, 3, 3])]


def stretches(draw):
    """Long runs of equal bits, for a search to skip."""
    parts = (draw.choice([b"\0", b"\xff", b"\x10"]) * draw.randint(0, 150) for _ in range(3))
    return [draw.key(), b"".join(parts)]


def field(draw):
    kind = draw.choice(TYPES if draw.chance(0.97) else ["u64", "i65", "i0", "x8", "", "i", "I8"])
    return [kind, f"#{draw.randint(0, 9)}" if draw.chance(0.3) else offset(draw)]


def step(draw):
    """Redis overflows its own arithmetic on operands near the lowest integer."""
    operand = draw.choice([draw.randint(-300, 300), draw.randint(-2**61, 2**62), 2**63 - 1, "x"]
                          if draw.chance(0.3) else [1, -1, 100])
    return draw.choice([["GET", *field(draw)], ["SET", *field(draw), operand],
                        ["INCRBY", *field(draw), operand],
                        ["OVERFLOW", draw.any_case(draw.choice(["WRAP", "SAT", "FAIL"]))]])


def bitfield(draw):
    """The first step cannot fail: if all do, Redis grows the string without an event."""
    return [draw.key(), "INCRBY", "u2", 0, 1, *draw.several(lambda: step(draw))]


COMMANDS = {
    "SET": stretches,
    "long string": lambda draw: Script([["SET", draw.key(),
                                         draw.randbytes(draw.randint(10_000, 60_000))]]),
    "GET": lambda draw: [draw.key()],
    "SETBIT": lambda draw: [draw.key(), offset(draw), bit(draw)],
    "GETBIT": lambda draw: [draw.key(), offset(draw)],
    "BITCOUNT": lambda draw: [draw.key(), *bit_range(draw)],
    "BITPOS": lambda draw: [draw.key(), bit(draw), *bit_range(draw)],
    "BITOP": lambda draw: [draw.any_case(draw.choice(OPERATORS)), draw.key(),
                           *draw.keys(draw.choice([1, 3, 20]))],
    "BITFIELD": bitfield,
    "BITFIELD_RO": lambda draw: [draw.key(), *draw.several(
        lambda: ["GET", *field(draw)] if draw.chance(0.9) else step(draw))],
}
WEIGHTS = {"SET": 2, "long string": 0.05, "BITCOUNT": 2, "BITPOS": 3, "BITFIELD": 3,
           "BITOP": 2}
