"""Subscribing, publishing, and the commands that set up tracking and pauses.

Each request must have one reply, so a subscription names one channel, and this client never hears
a message. The listener to all channels compares those.
"""

from differential import Script, unordered

CHANNELS = ["news", "a", "", "b\r\n", b"\xff\x00", "long" * 80]
OWN_CHANNELS = ["own", "own:1", "own:2"]
OWN_PATTERNS = ["own*", "own:?", "o[w]n"]
LETTERS = ["KEA", "Ex", "", "Kg$lshzxetd", "gKE", "g$lshzxetdm", "mn", "Q", "ke",
           "VITSacondtm$glshzxKE", "ASTIV", "g$lshzxetda"]
LIMITS = ["normal 0 0 0", "pubsub 32mb 8mb 60", "replica 1gb 1G 7 slave 2gb 0 0", "pubsub 1 2",
          "master 0 0 0", "junk 0 0 0", "normal x 0 0", "normal 0 0 -1"]


def subscription(name, names):
    def generate(draw):
        return Script([[draw.any_case(name), draw.choice(names)]])
    return generate


def leave_all(draw):
    return Script([["RESET"], ["HELLO", draw.choice([2, 3])], ["CLIENT", "GETREDIR"],
                   [draw.choice(["UNSUBSCRIBE", "PUNSUBSCRIBE", "SUNSUBSCRIBE"])]])


def tracking_request(draw):
    prefixes = [["PREFIX", draw.choice(["a", "ab", "b", "c:", ""])] for _ in range(2)]
    return ["CLIENT", "TRACKING", draw.choice(["on", "ON", "on", "on", "off", "junk"]),
            *draw.options("BCAST", "BCAST", "OPTIN", "OPTOUT", "NOLOOP", *prefixes,
                          probability=0.2),
            *draw.options(["REDIRECT", draw.choice([0, 2**40, "x"])], probability=0.05)]


def tracking(draw):
    """It ends with tracking off, as an invalidation would take the place of a reply."""
    questions = [["CLIENT", "CACHING", draw.choice(["yes", "NO", "x"])], ["CLIENT", "TRACKINGINFO"],
                 ["PING"], ["CLIENT", "GETREDIR"], ["CLIENT", "TRACKINGINFO"]]
    return Script([*draw.several(lambda: [tracking_request(draw), *draw.sample(questions, 3)], 3),
                   ["CLIENT", "TRACKING", "off"]])


def setting(name, values):
    return lambda draw: Script([["CONFIG", "SET", name, draw.choice(values)],
                                ["CONFIG", "GET", name]])


def channels(draw):
    return draw.several(lambda: [draw.choice(OWN_CHANNELS + CHANNELS)], 3)


COMMANDS = {
    "SUBSCRIBE": subscription("SUBSCRIBE", OWN_CHANNELS),
    "UNSUBSCRIBE": subscription("UNSUBSCRIBE", OWN_CHANNELS),
    "PSUBSCRIBE": subscription("PSUBSCRIBE", OWN_PATTERNS),
    "PUNSUBSCRIBE": subscription("PUNSUBSCRIBE", OWN_PATTERNS),
    "SSUBSCRIBE": subscription("SSUBSCRIBE", OWN_CHANNELS),
    "SUNSUBSCRIBE": subscription("SUNSUBSCRIBE", OWN_CHANNELS),
    "leave all": leave_all,
    "PUBLISH": lambda draw: [draw.choice(CHANNELS), draw.value()],
    "SPUBLISH": lambda draw: [draw.choice(CHANNELS), draw.value()],
    "PING": lambda draw: [draw.value()] if draw.chance(0.5) else [],
    "PUBSUB CHANNELS": lambda draw: draw.choice([[], ["own:*"], ["x"]]),
    "PUBSUB SHARDCHANNELS": lambda draw: draw.choice([[], ["own:*"], ["x"]]),
    "PUBSUB NUMSUB": channels,
    "PUBSUB SHARDNUMSUB": channels,
    "PUBSUB NUMPAT": lambda draw: [],
    "CLIENT TRACKING": tracking,
    "CLIENT CACHING": lambda draw: [draw.choice(["yes", "NO"])],
    "CLIENT GETREDIR": lambda draw: [],
    "CLIENT TRACKINGINFO": lambda draw: [],
    "CLIENT PAUSE": lambda draw: Script([["CLIENT", "PAUSE", draw.choice([0, -1, "x", 1.5]),
                                          *draw.options("WRITE", "ALL", "junk")]]),
    "CLIENT UNPAUSE": lambda draw: [],
    "SLOWLOG GET": lambda draw: Script([["SLOWLOG", "GET", draw.choice([0, -2, "x"])]]),
    "LATENCY HISTORY": lambda draw: ["nosuch"],
    "LATENCY GRAPH": lambda draw: ["nosuch"],
    "notify-keyspace-events": setting("notify-keyspace-events", LETTERS),
    "client-output-buffer-limit": setting("client-output-buffer-limit", LIMITS),
}
WEIGHTS = {"leave all": 3, "PUBLISH": 3, "CLIENT TRACKING": 2}
NORMALISERS = {"PUBSUB CHANNELS": unordered, "PUBSUB SHARDCHANNELS": unordered}
ALONE = True
LISTENS = True
