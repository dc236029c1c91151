"""Random arguments, from pools small enough for commands to meet on the same keys."""

import itertools
import random

INT64_MAX = 2**63 - 1
# Absolute deadlines lie beyond this, and those from relative TTLs before it.
FAR_FUTURE_S = 4_000_000_000
# TTLs differ by at least this, so the time that a run takes never changes their order.
TTL_STEP_S = 1000

KEYS = [b"a", b"b", b"c", b"key:1", b"key:2", b"key:10", b"", b"{tag}x", b"bin\x00\xff\r\n",
        b"long" * 80]
NOT_NUMBERS = ["", "x", " 7", "7 ", "+7", "07", "-0", "7.0", "7e3", "0x10", "-", "--7", "7x",
               INT64_MAX + 1, -INT64_MAX - 2, "9" * 30]
EDGE_INTEGERS = [0, 1, -1, 2**31 - 1, 2**31, -2**31, -2**31 - 1, 2**32, 2**53, INT64_MAX,
                 INT64_MAX - 1, -INT64_MAX, -INT64_MAX - 1]
EDGE_FLOATS = ["inf", "-inf", "+inf", "nan", "1e308", "-1e308", "1e-17", "1e5000", "-0.0", ".5",
               "5.", "1e", "0x1p4", "1,5", " 1.5", "1.5 ", "", "3.0e3", "0.1", "1e17"]
PATTERNS = ["*", "key:*", "key:?", "?", "[ab]", "[^a]", "[a-c]", "[c-a]", "*1*", "\\a", "[", "[]",
            "*\\", "", "key:1", "**y:*0", "{tag}*", b"bin\x00*", "[\\]a]", "[a-", "KEY:*"]
# No small positive number: in the place of a TTL, it would race the clock.
JUNK = ["", "junk", "0", "-1", "1.5", "NX", "XX", "EX", "GET", "COUNT", INT64_MAX + 1]


class Script(list):
    """Whole commands, to be sent in this order and unspoiled."""


class Draw(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.key_pool = KEYS
        self._ttl_steps = itertools.cycle(self.sample(range(1, 1_000_000), 20_000))

    def chance(self, probability):
        return self.random() < probability

    def key(self):
        return self.choice(self.key_pool)

    def keys(self, most=4):
        return self.several(lambda: [self.key()], most)

    def several(self, words, most=4):
        """The words of one to `most` calls of words()."""
        return [word for _ in range(self.randint(1, most)) for word in words()]

    def options(self, *choices, probability=0.3):
        """Some of the choices in any order. Each is a word or a list of words."""
        chosen = [choice for choice in choices if self.chance(probability)]
        if chosen and self.chance(0.05):
            chosen.append(self.choice(chosen))
        self.shuffle(chosen)
        groups = (choice if isinstance(choice, list) else [choice] for choice in chosen)
        return [word for first, *rest in groups for word in (self.any_case(first), *rest)]

    def any_case(self, word):
        return self.choice([word, word, word.lower(), word.title()])

    def value(self):
        return self.choice([
            self.integer, self.integer, self.float,
            lambda: self.choice([b"", b"v", b"hello world", b"ohmytext", b"mynewtext", b"\r\n"]),
            lambda: self.randbytes(self.randint(1, 60)),
            lambda: self.randbytes(self.choice([127, 128, 255, 256, 257, 1024, 1500, 4096, 20000])
                                   if self.chance(0.3) else 8),
        ])()

    def integer(self, low=-20, high=20):
        """Mostly within the bounds; else an edge, or something that only looks like a number."""
        if self.chance(0.8):
            return self.randint(low, high)
        return self.choice(self.choice([EDGE_INTEGERS, NOT_NUMBERS]))

    def float(self):
        return self.choice(EDGE_FLOATS) if self.chance(0.25) else self.randint(-400, 400) / 8

    def pattern(self):
        return self.choice(PATTERNS)

    def database(self):
        if self.chance(0.9):
            return self.choice([0, 0, 1, 15])
        return self.choice([16, -1, 2**31, 2**32, INT64_MAX + 1, "x", "", "01"])

    def ttl(self, per_second=1):
        """A TTL that outlasts the run, or one that is over at once, or a bad one."""
        if self.chance(0.85):
            return next(self._ttl_steps) * TTL_STEP_S * per_second
        return self.choice([0, -1, -5000, INT64_MAX, INT64_MAX // 1000 * per_second,
                            -INT64_MAX - 1, *NOT_NUMBERS[:4], "7.0", INT64_MAX + 1])

    def deadline(self, per_second=1):
        """A Unix time far ahead, or zero or below, or a bad one."""
        if self.chance(0.85):
            return (FAR_FUTURE_S + self.randint(0, 5)) * per_second + self.choice(
                [0, 0, per_second // 2 - per_second // 1000, per_second // 2])
        return self.choice([0, -1, INT64_MAX, INT64_MAX // 1000, INT64_MAX // 1000 + 1,
                            -INT64_MAX - 1, "x", "", "7.0", INT64_MAX + 1])

    def expiry_options(self):
        """The ways in which SET and GETEX take a TTL, for options()."""
        return [["EX", self.ttl()], ["PX", self.ttl(1000)], ["EXAT", self.deadline()],
                ["PXAT", self.deadline(1000)]]

    def spoil(self, arguments):
        """Drops, adds or replaces one argument, or drops them all."""
        at = self.randint(0, len(arguments))
        junk = self.choice(JUNK)
        return self.choice([arguments[:-1], [], [*arguments, junk],
                            [*arguments[:at], junk, *arguments[at + 1:]]])
