"""Where Redis 7.0, the oracle that Debian has, differs from 7.2, which Mayfly follows.

`--oracle` with a later redis-server turns all of this off.
"""

from rig import ReplyError


def _starts(words, *names):
    return [word.upper() for word in words[:len(names)]] == [name.encode() for name in names]


def _has(words, name):
    return name.encode() in (word.upper() for word in words)


# Requests that are never sent: 7.0 would be left in another state, or has no answer to compare.
AVOIDED = {
    "7.0 applies HELLO's options one by one; 7.2 checks them all first":
        lambda words: _starts(words, "HELLO") and len(words) > (4 if _has(words, "SETNAME") else 5),
    "in 7.0, COMMAND GETKEYS refuses a command that has no arguments":
        lambda words: _starts(words, "COMMAND", "GETKEYS") and len(words) == 3,
    "ZRANK and ZREVRANK took no third argument before 7.2":
        lambda words: (_starts(words, "ZRANK") or _starts(words, "ZREVRANK")) and len(words) == 4,
    "CLIENT SETINFO and CLIENT NO-TOUCH came with 7.2":
        lambda words: _starts(words, "CLIENT", "SETINFO") or _starts(words, "CLIENT", "NO-TOUCH"),
}


def _with_lrm_policies(_words, reply):
    """The error that lists the eviction policies also has the two from Redis 8."""
    if not isinstance(reply, ReplyError):
        return reply
    return ReplyError(reply.args[0].replace("volatile-ttl, ", "volatile-ttl, volatile-lrm, ")
                      .replace("allkeys-random, ", "allkeys-random, allkeys-lrm, "))


# Replies that changed, by command: what 7.2 answers, given the request and 7.0's reply.
REWRITTEN = {"CONFIG": _with_lrm_policies}


def is_avoided(words):
    return any(applies(words) for applies in AVOIDED.values())


def as_in_7_2(words, reply):
    rewrite = REWRITTEN.get(words[0].upper().decode("latin-1"))
    return rewrite(words, reply) if rewrite else reply
