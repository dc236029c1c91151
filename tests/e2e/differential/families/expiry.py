"""Setting, reading and clearing TTLs, and what other commands do to them."""

import time

from differential import About, Script
from differential.draw import FAR_FUTURE_S, TTL_STEP_S

DAY_S = 86_400


def expire(time_of, per_second):
    return lambda draw: [draw.key(), getattr(draw, time_of)(per_second),
                         *draw.options("NX", "XX", "GT", "LT", probability=0.18)]


def already_over(draw):
    """EXISTS makes Redis drop the key now; else DBSIZE would count it for a while."""
    key = draw.key()
    return Script([draw.choice([["SET", key, "v", "PXAT", 1], ["SET", key, "v", "EXAT", 1, "GET"],
                                ["INCREX", key, "PXAT", 1], ["INCREX", key, "EXAT", 1, "ENX"],
                                ["GETEX", key, "PXAT", 1000], ["EXPIREAT", key, 1],
                                ["PEXPIREAT", key, 1000, "LT"], ["PEXPIREAT", key, 1000, "GT"]]),
                   ["EXISTS", key]])


def counts_from_now(deadline_s):
    """A garbled command may take a far deadline, in seconds or milliseconds, for a TTL."""
    return deadline_s < FAR_FUTURE_S or any(
        abs(deadline_s - time.time() - FAR_FUTURE_S * factor) < DAY_S for factor in (1, 1000))


def moved_by_the_clock(per_second, where=lambda seconds: True):
    return lambda reply, words: (About(reply, TTL_STEP_S * per_second // 4)
                                 if reply > 0 and where(reply // per_second) else reply)


COMMANDS = {
    "SET": lambda draw: [draw.key(), draw.integer(),
                         *draw.options("KEEPTTL", *draw.expiry_options(), probability=0.15)],
    "EXPIRE": expire("ttl", 1),
    "PEXPIRE": expire("ttl", 1000),
    "EXPIREAT": expire("deadline", 1),
    "PEXPIREAT": expire("deadline", 1000),
    "already over": already_over,
    "RENAME": lambda draw: [draw.key(), draw.key()],
    "APPEND": lambda draw: [draw.key(), 1],
    **{name: lambda draw: [draw.key()]
       for name in ("TTL", "PTTL", "EXPIRETIME", "PEXPIRETIME", "PERSIST", "INCR")},
}
WEIGHTS = {"SET": 4, "EXPIRE": 2, "PEXPIRE": 2, "EXPIREAT": 2, "PEXPIREAT": 2, "PEXPIRETIME": 2}
NORMALISERS = {
    "TTL": moved_by_the_clock(1),
    "PTTL": moved_by_the_clock(1000),
    "EXPIRETIME": moved_by_the_clock(1, where=counts_from_now),
    "PEXPIRETIME": moved_by_the_clock(1000, where=counts_from_now),
}
