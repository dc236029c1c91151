"""Features and an operator's commands all run side by side on four cores. Other tests judge each
feature's answers; this one is for the sanitizers, and for what only a meeting of two can break."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import replication
from rig import ReplyError, wait_until
from rig.servers import FOUR_CORES

ROUNDS = 6  # of each activity, at least
LIBRARY = ("#!lua name=shared\nredis.register_function('bump', "
           "function(keys) return redis.call('incr', keys[1]) end)")
LONG_SCRIPT = "for i = 1, 200000 do end return redis.call('get', KEYS[1])"
SWITCHES = {"notify-keyspace-events": ["KEA", ""], "slowlog-log-slower-than": [0, 10000],
            "latency-monitor-threshold": [1, 0], "maxmemory-policy": ["allkeys-lru", "noeviction"],
            "ttl-rule": ["s* jitter 10%; large* single-flight 1", ""], "maxclients": [900, 1000],
            "appendfsync": ["always", "everysec"], "timeout": [1000, 0], "tcp-keepalive": [99, 300]}
REPORTS = ["INFO everything", "CLIENT LIST", "SLOWLOG GET", "LATENCY LATEST", "LATENCY HISTOGRAM",
           "MEMORY STATS", "PUBSUB CHANNELS", "PUBSUB NUMPAT", "ROLE", "DBSIZE", "KEYS *", "SCAN 0",
           "RANDOMKEY", "FUNCTION LIST", "FUNCTION STATS", "ACL LIST", "ACL LOG", "CONFIG GET *"]
RESETS = ["CONFIG RESETSTAT", "SLOWLOG RESET", "LATENCY RESET", "SCRIPT FLUSH", "SWAPDB 0 3",
          "CLIENT PAUSE 1 WRITE", "CLIENT KILL TYPE pubsub", "CLIENT KILL TYPE replica", "FLUSHDB"]


def run_all(client, commands):
    replies = client.pipeline(commands)
    assert not [reply for reply in replies if isinstance(reply, ReplyError)]


def report(server, client, _):
    run_all(client, (text.split() for text in REPORTS))
    server.ctl("status")


def reset(_, client, draw):
    for text in draw.sample(RESETS, len(RESETS)):
        client(*text.split())


def configure(_, client, draw):
    """Every setting that can be is set to what it is, and some to other values."""
    words = client("CONFIG", "GET", "*")
    client.pipeline(("CONFIG", "SET", *pair) for pair in zip(words[::2], words[1::2]))
    run_all(client, (("CONFIG", "SET", name, draw.choice(values))
                     for name, values in SWITCHES.items()))
    client("ACL", "SETUSER", "guest", "on", "nopass", "+@all", "&*", f"~{draw.choice('*s')}*")


def save(_, client, draw):
    client.pipeline([draw.choice([("BGSAVE", "SCHEDULE"), ("BGREWRITEAOF",)]), ("WAIT", 1, 5)])


def script(_, client, __):
    run_all(client, [("FUNCTION", "LOAD", "REPLACE", LIBRARY), ("FCALL", "bump", 1, "bumped"),
                     ("EVAL", LONG_SCRIPT, 1, "n1"), ("EVAL", "return redis.call('dbsize')", 0)])


def block(_, client, draw):
    lists = [f"l{draw.randrange(40)}" for _ in range(3)]
    run_all(client, [("BLPOP", *lists, 0.01), ("BZPOPMIN", f"z{draw.randrange(40)}", 0.01),
                     ("FETCH", f"brief{draw.randrange(40)}", "LEASE", 5, "WAIT", 5),
                     ("HSETEX", "timed", "PX", 3, "FIELDS", 1, draw.random(), 1),
                     ("PUBLISH", "news", "text")])


def listen(server, _, draw):
    """Visitors that leave, or are killed, while pushes are on their way to them."""
    for commands in [["PSUBSCRIBE *"], ["SUBSCRIBE news"], ["MONITOR"], ["BLPOP nothing 0"],
                     ["CLIENT TRACKING ON BCAST"], ["AUTH guest any", "GET n1", "WATCH s1"],
                     ["CLIENT TRACKING ON", f"CLIENT SETNAME v{draw.random()}", "MGET s1 s2 n1"]]:
        with server.connect(protocol=3) as visitor, contextlib.suppress(ConnectionError):
            for text in commands:
                visitor.send(*text.split())
            for _ in range(3):
                if not visitor.is_silent(0.01):
                    visitor.read()


def test_everything_at_once(start_mayfly, lan):
    server = start_mayfly(link=lan(), cores=FOUR_CORES, appendonly="yes")
    replica = start_mayfly(link=lan(), cores=FOUR_CORES, replicaof=replication.address_of(server))
    activities = [(server, each) for each in (report, script, block) * 2]
    activities += [(server, each) for each in (reset, configure, save, listen)]
    activities.append((replica, listen))
    rounds, stop = [0] * len(activities), threading.Event()

    def repeat(number):
        (target, activity), draw = activities[number], random.Random(number)
        while not stop.wait(0.01):
            with target.connect() as client:  # each time on another core
                activity(target, client, draw)
            rounds[number] += 1

    with replication.writing(server, writers=4), ThreadPoolExecutor(len(activities)) as pool:
        jobs = [pool.submit(repeat, number) for number in range(len(activities))]
        try:
            wait_until(lambda: min(rounds) >= ROUNDS or any(job.done() for job in jobs),
                       "all activities to have had their rounds", timeout_s=200)
        finally:
            stop.set()
        for job in jobs:
            job.result()
    run_all(server.connect(), [("DEL", "timed"), ("SELECT", 3), ("DEL", "timed"), ("SET", "a", 1)])
    replication.assert_copies(server, replica)
