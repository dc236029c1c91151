"""EVAL, SCRIPT, FCALL and FUNCTION: conversions, errors and the libraries."""

import hashlib

from differential import Script, unordered
from differential.families import strings


def literal(data):
    return "'" + "".join(f"\\{byte:03}" for byte in data) + "'"


SCALARS = ["nil", "true", "false", "0", "-1", "3.99", "-3.99", "127", "128", "-32", "-33", "-129",
           "255", "65536", "-32769", "2^31", "-2^31-1", "2^32", "2^53", "0.5", "0.1", "1e300", "''",
           "'text'", "'a\\r\\nb\\0c'", "string.rep('x', 31)", "string.rep('x', 300)", "type"]
SHAPES = ["{ok=%s}", "{err=%s}", "{map={key=%s}}", "{set={one=%s}}", "{big_number=%s}",
          "{verbatim_string={format='md', string=%s}}", "{other=%s}", "{%s, double=2.5}"]


def value(draw, depth=0):
    if depth > 2 or draw.chance(0.5):
        return draw.choice(SCALARS)
    if draw.chance(0.4):
        return draw.choice(SHAPES) % draw.choice([*SCALARS[:3], "'E1 text'", "'12'", "{1}"])
    return "{" + ",".join(value(draw, depth + 1) for _ in range(draw.randint(0, 4))) + "}"


def plain_value(draw, depth=0):
    """With at most one name in a table, as their order is not defined."""
    if depth > 2 or draw.chance(0.5):
        return draw.choice(SCALARS)
    if draw.chance(0.3):
        return "{name=%s}" % plain_value(draw, depth + 1)
    return "{" + ",".join("{%s}" % plain_value(draw, depth + 1)
                          for _ in range(draw.choice([0, 1, 3, 17 if depth == 2 else 2]))) + "}"


def shown(expression):
    """All that it returns or raises, as text."""
    return ("local function show(...) local all = {} for i = 1, select('#', ...) do "
            "local each = select(i, ...) all[i] = type(each) == 'table' and cmsgpack.pack(each) "
            "or each ~= each and 'nan' or tostring(each) end return all end "
            f"return show(pcall(function() return {expression} end))")


PATTERN_PIECES = ["a", "b", ".", "%a", "%d", "%s", "%W", "[ab]", "[^a]", "[a-c%d]", "[]]", "[a-]",
                  "*", "+", "-", "?", "(", ")", "()", "(.)", "(a*)", "%1", "%b()", "%f[%w]", "^",
                  "$", "%", "[", "%.", "%z", "1"]


def pattern_call(draw):
    subject = literal(bytes(draw.choices(b"aaabbc1 ().]-\0", k=draw.randint(0, 14))))
    pattern = literal("".join(draw.choices(PATTERN_PIECES, k=draw.randint(0, 5))).encode())
    replacement = draw.choice(["'<%0>'", "'%1%%'", "'%2'", "{a='A', b=false}", "string.upper",
                               "function() return {} end", "7"])
    return draw.choice([
        f"string.find({subject}, {pattern}, {draw.randint(-16, 16)})",
        f"string.find({subject}, {pattern}, 1, true)",
        f"string.match({subject}, {pattern})",
        f"string.gsub({subject}, {pattern}, {replacement}{draw.choice(['', '', ', 1', ', 0'])})",
        f"(function() local all = {{}} for a, b in string.gmatch({subject}, {pattern}) do "
        "all[#all + 1] = {a, b} end return all end)()"])


def struct_call(draw):
    fields = draw.choices([*"bBhHlLiIfdsx<> ", "i2", "I3", "i8", "c2", "c0", "!", "!4"],
                          k=draw.randint(0, 5))
    layout = literal("".join(fields).encode())
    values = "".join(", " + draw.choice(["0", "3", "-2", "300", "2^40", "1.5", "'17'"])
                     for _ in fields)
    data = literal(bytes(draw.choices([0, 1, 2, 65, 200], k=draw.randint(2, 30))))
    return draw.choice([f"struct.pack({layout}{values})", f"struct.size({layout})",
                        "struct.size(%s)" % draw.choice(["'?'", "'!3'", "'i33'"]),
                        f"struct.unpack({layout}, {data}, {draw.randint(1, 3)})"])


def library_call(draw):
    packed = literal(bytes(draw.choices([1, 0x61, 0x81, 0x92, 0xa1, 0xc0, 0xc1, 0xc3, 0xcc, 0xd1,
                                         0xff], k=draw.randint(0, 6))))
    number, other = draw.randint(-3, 6), draw.randint(-3, 6)
    return draw.choice([
        f"cmsgpack.pack({plain_value(draw)})",
        f"cmsgpack.unpack(cmsgpack.pack({plain_value(draw)}, 1))",
        f"cmsgpack.unpack({packed})",
        f"cmsgpack.unpack_limit({packed}, {abs(number)}, {abs(other)})",
        f"cjson.encode({plain_value(draw)})",
        f"cjson.decode(cjson.encode({{{plain_value(draw)}}}))",
        f"cjson.decode({literal(bytes(draw.choices(b'[]1,-.e', k=draw.randint(0, 5))))})",
        f"bit.tohex(-5, {number * 3}), bit.rshift(-1, {number})",
        f"string.rep('ab', {number})",
        f"unpack({{1, 2, 3}}, {number}, {other})",
        f"(function(t) table.insert(t, {abs(number)}, 9) return t[1], t[3], t[4] end)({{1, 2, 3}})",
        f"(function(t) return table.remove(t, {number}), t end)({{1, 2, 3}})",
        f"math.randomseed({draw.choice([number, 2**31, 2**40 + 5, -2**31])}), math.random(1000), "
        f"math.random(-5, 10^6), tostring(math.random())",
        f"redis.sha1hex({packed})",
        f"redis.status_reply({draw.choice(SCALARS)})",
        "redis.error_reply(%s)" % draw.choice(["'word'", "'-CODE text'", "'My text'", "7"]),
    ])


FAILURES = ["error('text')", "error({err='CODE text'})", "return nothing", "global = 1",
            "redis.call('get')", "redis.call('nosuch')", "redis.call()", "redis.call('get', {})",
            "return redis.pcall('nosuch')", "redis.call('multi')", "return +", "redis.setresp(4)",
            "\nlocal x = nil + 1", "return redis.call('select', 1)", "redis.log(9, 'x')",
            "#!lua flags=no-writes\nreturn redis.call('del', 'a')", "#!lua flags=what\n",
            "#!python\n", "#!lua", "#!lua a=b\n", "#!lua\nreturn {KEYS, ARGV}"]


def evaluation(draw, source, keys=(), arguments=()):
    count = len(keys) if draw.chance(0.95) else draw.choice([-1, 99, "x"])
    suffix, rest = draw.choice(["", "", "", "_RO"]), [count, *keys, *arguments]
    if draw.chance(0.8):
        return Script([["EVAL" + suffix, source, *rest]])
    name = hashlib.sha1(source.encode()).hexdigest()
    return Script([["SCRIPT", "LOAD", source], ["EVALSHA" + suffix, draw.any_case(name), *rest]])


def resp(draw):
    return draw.choice(["", "redis.setresp(3) "])


def command(draw):
    name = draw.choice(["SET", "GET", "INCRBY", "MGET", "APPEND", "DEL", "MSET", "GETDEL"])
    source = f"{resp(draw)}return redis.{draw.choice(['call', 'pcall'])}(unpack(ARGV))"
    return evaluation(draw, source, (), [name, *strings.COMMANDS[name](draw)])


def declared(draw):
    source = draw.choice([
        "local key = KEYS[1] redis.call('set', key, ARGV[1]) return redis.call('get', key)",
        "return redis.call('mget', unpack(KEYS))", "return redis.call('incrby', KEYS[1], 2^40)",
        "for _, key in ipairs(KEYS) do redis.call('append', key, 1.5) end"])
    return evaluation(draw, source, draw.keys(3), [draw.value()])


def function(draw):
    name, flags = draw.choice(["one", "two"]), draw.choice(["", "'no-writes'", "'what'"])
    body = draw.choice([f"return {value(draw)}", "return redis.call('append', keys[1], args[1])",
                        "return nothing", "calls = calls + 1 return calls"])
    source = (f"#!lua name={draw.choice(['first', 'second'])}\nlocal calls = 0 "
              f"redis.register_function{{function_name='{name}', flags={{{flags}}}, "
              f"callback=function(keys, args) {body} end}}")
    return [*draw.options("REPLACE", probability=0.7), source]


def in_transaction(draw):
    return Script([["MULTI"], *declared(draw), *command(draw), ["EXEC"]])


COMMANDS = {
    "conversion": lambda draw: evaluation(draw, f"{resp(draw)}return {value(draw)}"),
    "pattern": lambda draw: evaluation(draw, shown(pattern_call(draw))),
    "struct": lambda draw: evaluation(draw, shown(struct_call(draw))),
    "library": lambda draw: evaluation(draw, shown(library_call(draw))),
    "failure": lambda draw: evaluation(draw, draw.choice(FAILURES), [draw.key()], ["x"]),
    "command": command,
    "declared": declared,
    "in a transaction": in_transaction,
    "SCRIPT EXISTS": lambda draw: [hashlib.sha1(b"never loaded").hexdigest(), "short"],
    "SCRIPT FLUSH": lambda draw: draw.options("SYNC", "ASYNC"),
    "SCRIPT KILL": lambda draw: [],
    "FUNCTION LOAD": function,
    "FUNCTION DELETE": lambda draw: [draw.choice(["first", "second"])],
    "FUNCTION FLUSH": lambda draw: draw.options("SYNC", "ASYNC"),
    "FUNCTION LIST": lambda draw: draw.options("WITHCODE", ["LIBRARYNAME", "f*"]),
    "FUNCTION STATS": lambda draw: [],
    "FCALL": lambda draw: [draw.choice(["one", "TWO"]), 1, draw.key(), "x"],
    "FCALL_RO": lambda draw: [draw.choice(["one", "two"]), 1, draw.key(), "x"],
}
WEIGHTS = {"conversion": 5, "pattern": 8, "struct": 5, "library": 6, "failure": 3, "command": 4,
           "declared": 2, "FUNCTION LOAD": 2, "FCALL": 3, "SCRIPT FLUSH": 0.2,
           "FUNCTION FLUSH": 0.2, "FUNCTION DELETE": 0.3}
NORMALISERS = {"FUNCTION LIST": unordered}
