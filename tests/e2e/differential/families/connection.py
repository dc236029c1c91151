"""The commands about a connection and the server."""

from differential import Script, shape_only, unordered_pairs

NAMES = ["", "app", "worker-1", "has space", "new\nline", b"\xff"]
SETTINGS = ["timeout", "tcp-keepalive", "maxmemory-policy", "proto-max-bulk-len", "databases"]
CHANGES = [["timeout", 0], ["timeout", 7200], ["timeout", -1], ["timeout", "x"], ["databases", 4],
           ["maxmemory-policy", "ALLKEYS-LRU"], ["maxmemory-policy", "noeviction"],
           ["maxmemory-policy", "junk"], ["proto-max-bulk-len", "512mb"], ["no-such-setting", 1],
           ["proto-max-bulk-len", "600M"], ["proto-max-bulk-len", "1xb"]]
KEYED_COMMANDS = [["GET", "a"], ["MSET", "a", 1, "b", 2], ["RENAME", "a", "b"], ["PING"], ["GET"],
                  ["DEL", "a", "b", "c"], ["junk", "a"], ["COPY", "a", "b", "DB", 1]]


def credentials(draw):
    return [draw.choice(["default", "default", "nobody"]), "password"]


def hello(draw):
    if draw.chance(0.15):
        return []
    return [draw.choice([2, 3, 2, 3, 1, 4, "x"]),
            *draw.options(["SETNAME", draw.choice(NAMES)], ["AUTH", *credentials(draw)])]


def without_identity(reply, _words):
    fields = reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2]))
    own = {name: shape_only(fields[name]) for name in (b"version", b"id") if name in fields}
    return [type(reply).__name__, {**fields, **own, b"modules": type(fields[b"modules"]).__name__}]


def unknown_command(draw):
    return Script([[draw.choice(["nosuch", "GETT", "", "a b", "x" * 200, "line\r\nbreak"]),
                    *draw.choices(["a", "", "b" * 100, "two\nlines"], k=draw.randint(0, 4))]])


COMMANDS = {
    "PING": lambda draw: [draw.value()] if draw.chance(0.5) else [],
    "ECHO": lambda draw: [draw.value()],
    "HELLO": hello,
    "AUTH": lambda draw: credentials(draw)[draw.randint(0, 1):],
    "RESET": lambda draw: [],
    "SELECT": lambda draw: [draw.database()],
    "GET": lambda draw: [draw.key()],
    "TIME": lambda draw: [],
    "CLIENT SETNAME": lambda draw: [draw.choice(NAMES)],
    "CLIENT GETNAME": lambda draw: [],
    "CLIENT ID": lambda draw: [],
    "CLIENT INFO": lambda draw: [],
    "CLIENT NO-EVICT": lambda draw: [draw.choice(["on", "OFF", "maybe"])],
    "CLIENT KILL": lambda draw: draw.choice([["ID", 2**40], ["ID", 0], ["ID", "x"], ["TYPE", "x"],
                                             ["192.0.2.1:1"], ["ADDR", "192.0.2.1:1"]]),
    "CLIENT junk": lambda draw: [],
    "COMMAND COUNT": lambda draw: [],
    "COMMAND GETKEYS": lambda draw: list(draw.choice(KEYED_COMMANDS)),
    "COMMAND junk": lambda draw: [],
    "CONFIG GET": lambda draw: draw.several(lambda: [draw.choice([*SETTINGS, "junk"])], 3),
    "CONFIG SET": lambda draw: Script([["CONFIG", "SET",
                                        *draw.several(lambda: draw.choice(CHANGES), 2)]]),
    "CONFIG junk": lambda draw: [],
    "unknown command": unknown_command,
}
WEIGHTS = {"HELLO": 3, "CLIENT GETNAME": 3, "CONFIG SET": 2, "CONFIG GET": 2}
NORMALISERS = {
    "HELLO": without_identity,
    "CONFIG GET": unordered_pairs,
    **dict.fromkeys(["TIME", "CLIENT ID", "CLIENT INFO", "COMMAND COUNT"], shape_only),
}
ALONE = True
DEPTHS = [1]  # Redis 8.8 does not answer a failed AUTH that follows another reply in a pipeline.
