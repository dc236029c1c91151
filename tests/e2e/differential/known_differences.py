"""Where an oracle cannot judge Mayfly: the faults of Redis 8, and what Redis 7.0 lacks."""

import re

from rig import ReplyError

NEWER_COMMANDS = set(b"""INCREX MSETEX DELEX DIGEST HEXPIRE HPEXPIRE HEXPIREAT HPEXPIREAT HPERSIST
    HTTL HPTTL HEXPIRETIME HPEXPIRETIME HGETEX HSETEX HGETDEL XDELEX XACKDEL XNACK XCFGSET
    XIDMPRECORD""".split())
COMPARISONS = "IFEQ", "IFNE", "IFDEQ", "IFDNE"
LOOSE_NUMBERS = {b"", b" 4"}


def _starts(words, *names):
    return [word.upper() for word in words[:len(names)]] == [name.encode() for name in names]


def _has(words, *names):
    return not {name.encode() for name in names}.isdisjoint(word.upper() for word in words)


def _is_integer(word, bits=64):
    limit = 2**(bits - 1)
    return bool(re.fullmatch(rb"0|-?[1-9]\d*", word)) and -limit <= int(word) < limit


def _is_bit_range(words):
    return all(map(_is_integer, words[:2])) and (
        len(words) < 3 or (len(words) == 3 and _has(words[2:], "BIT", "BYTE")))


def _command(applies):
    """Turns a test of one command into a test of a step, which is a list of commands."""
    return lambda step: any(map(applies, step))


# Steps that are never sent to any Redis.
AVOIDED_IN_ALL = {
    "Mayfly has Valkey's list of IDs for CLIENT KILL": _command(
        lambda words: _starts(words, "CLIENT", "KILL", "ID") and len(words) > 4),
}

# Steps that are never sent to Redis 8.8.
AVOIDED_IN_8_8 = {
    **AVOIDED_IN_ALL,
    "LSET cuts its index to 32 bits, and so overwrites the wrong element": _command(
        lambda words: _starts(words, "LSET") and len(words) == 4 and _is_integer(words[2]) and
        not _is_integer(words[2], 32)),
    "SET takes NX or XX after a comparison, though not before one": _command(
        lambda words: _has(words, *COMPARISONS) and _has(words, "NX", "XX")),
    "SET with GET and a malformed digest sends two replies": _command(
        lambda words: _has(words, "GET") and any(
            _has([word], "IFDEQ", "IFDNE") and len(digest) != 16
            for word, digest in zip(words, words[1:]))),
    "Mayfly does not echo an unknown word after AUTH, which may be part of a password": _command(
        lambda words: _starts(words, "HELLO") and _has(words, "AUTH") and
        len(words) != (7 if _has(words, "SETNAME") else 5)),
    "Mayfly has Valkey's NX and XX for HSETEX":
        _command(lambda words: _starts(words, "HSETEX") and _has(words, "NX", "XX")),
}

# Steps that are never sent to 7.0: it would be left in another state, or has no answer to compare.
AVOIDED_IN_7_0 = {
    **AVOIDED_IN_ALL,
    "these commands are newer": _command(lambda words: words[0].upper() in NEWER_COMMANDS),
    "these options are newer": _command(
        lambda words: _has(words, *COMPARISONS, "NOVALUES", "DIFF", "DIFF1", "ANDOR", "ONE") or
        (_has(words, "AGGREGATE") and _has(words, "COUNT"))),
    "these stream options, and XREAD's +, are newer": _command(
        lambda words: _has(words, "KEEPREF", "DELREF", "ACKED", "IDMP", "IDMPAUTO", "CLAIM") or
        (_has(words[:1], "XREAD", "XREADGROUP") and b"+" in words)),
    "7.0 creates a consumer only when it is given an entry":
        lambda step: not _starts(step[0], "XGROUP") and any(
            _has(words[:1], "XREADGROUP", "XCLAIM", "XAUTOCLAIM") for words in step),
    "7.0 lets XSETID go below the greatest deleted ID":
        _command(lambda words: _starts(words, "XSETID")),
    "7.0 has one error for the unbalanced lists of XREAD and XREADGROUP": _command(
        lambda words: _has(words[:1], "XREAD", "XREADGROUP") and b"STREAMS" in words and
        (len(words) - words.index(b"STREAMS")) % 2 == 0),
    "7.0's XINFO has fewer fields, and estimates entries-read in another way":
        _command(lambda words: _starts(words, "XINFO")),
    "7.0 applies HELLO's options one by one; 8.8 checks them all first": _command(
        lambda words: _starts(words, "HELLO") and
        len(words) > (4 if _has(words, "SETNAME") else 5)),
    "in 7.0, COMMAND GETKEYS refuses a command that has no arguments":
        _command(lambda words: _starts(words, "COMMAND", "GETKEYS") and len(words) == 3),
    "ZRANK and ZREVRANK took no third argument before 7.2":
        _command(lambda words: _has(words[:1], "ZRANK", "ZREVRANK") and len(words) == 4),
    "CLIENT SETINFO and CLIENT NO-TOUCH came with 7.2": _command(
        lambda words: _starts(words, "CLIENT", "SETINFO") or _starts(words, "CLIENT", "NO-TOUCH")),
    "7.0 looks the key up before it checks a range of bits": _command(
        lambda words: (_starts(words, "BITPOS") and not _is_bit_range(words[3:])) or (
            _starts(words, "BITCOUNT") and (len(words) == 3 or not _is_bit_range(words[2:])))),
    "7.0 stores a value whose deadline has passed, and later announces its expiry":
        _command(lambda words: _starts(words, "SET") and _has(words, "EXAT", "PXAT") and
                 words[4:5] == [b"1"]),
    "7.0 sorts an empty string, or one with a leading space, as a number":
        lambda step: (_has(step[-1][:1], "SORT", "SORT_RO") and
                      not LOOSE_NUMBERS.isdisjoint(step[1][2:])) or
        (step[0][1:] and step[0][1][:2] in (b"w:", b"h:") and step[0][-1] in LOOSE_NUMBERS),
    "7.0 takes an empty or negative cursor": _command(
        lambda words: words[0].upper().endswith(b"SCAN") and
        words[1 if _starts(words, "SCAN") else 2:][:1] in ([b""], [b"-1"])),
    "8.8 has more classes of events, and A stands for more of them": _command(
        lambda words: _starts(words, "CONFIG", "SET", "NOTIFY-KEYSPACE-EVENTS") and
        bool(re.search(rb"[ocaSTIV]|etd", words[3]))),
}

# Steps that are never sent to Debian 13's 8.0, or to any other release between those two.
AVOIDED_IN_8_0 = {
    **AVOIDED_IN_7_0,
    **AVOIDED_IN_8_8,
    "8.0 parses floats with fast_float, which takes other forms than strtod does": _command(
        lambda words: b"1e999" in words or (re.match(rb"(?i)Z|GEO", words[0]) and any(
            re.fullmatch(rb"\(?(0x\w+| [\d.]+|1e5000)", word) for word in words))),
    "8.0 takes a negative offset in a large sorted set as counting from the end": _command(
        lambda words: words[0].upper().startswith(b"Z") and any(
            _has([word], "LIMIT") and offset.startswith(b"-")
            for word, offset in zip(words, words[1:]))),
}

# The parts of 7.0's error messages that have changed, as patterns, and what 8.8 says.
REWORDED = {
    "volatile-ttl, ": "volatile-ttl, volatile-lrm, ",
    "allkeys-random, ": "allkeys-random, allkeys-lrm, ",
    ", with args beginning with: $": "",
    "Invalid debug level": "Invalid log level",
    "KEtmdn'": "KEtmdnocaSTIV'",
}


def is_avoided(step, oracle_release):
    avoided = {"7.0": AVOIDED_IN_7_0, "8.8": AVOIDED_IN_8_8}.get(oracle_release, AVOIDED_IN_8_0)
    return any(applies(step) for applies in avoided.values())


def as_in_8_8(reply):
    """What Redis 8.8 answers, given the reply of 7.0."""
    if not isinstance(reply, ReplyError):
        return reply
    message = reply.args[0]
    for old, new in REWORDED.items():
        message = re.sub(old, new, message)
    return ReplyError(message)
