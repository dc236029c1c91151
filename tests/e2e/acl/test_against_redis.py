"""Rules, categories and the rights that each command needs on its keys, against the oracle."""

import random

import pytest

from acl.conftest import remove_users
from rig import ReplyError

pytestmark = pytest.mark.servers("xdp4")

POSITIONS = range(1, 9)
# Requests whose keys, or the rights on them, depend on a keyword.
WITH_KEYWORDS = ["set k1 k2 get", "set k1 k2 nx", "sort k1 store k3", "sort k1 limit 1 2 store k6",
                 "sort_ro k1 alpha", "bitfield k1 get u8 1", "bitfield k1 get u8 1 set u8 1 1",
                 "bitfield k1 overflow sat get u8 1", "migrate k1 k2 k3 1 1 auth k7",
                 "migrate k1 k2  1 1 keys k7 k8"]
RULES = ["on", "off", "nopass", "resetpass", "reset", ">a", ">b", "<a", "#" + "ab" * 32,
         "!" + "ab" * 32, "#AB", "~*", "allkeys", "resetkeys", "resetkeys", "~a*", "~[ab]?",
         "%R~a*", "%W~a*", "%rw~b*", "%R~*", "%X~a", "&*", "resetchannels", "&a*", "&b1", "+@all",
         "-@all", "+@read", "-@write", "+@WRITE", "-@slow", "+@pubsub", "-@dangerous", "+@nosuch",
         "+get", "-get", "+SET", "+copy", "+config", "-config", "+config|get", "-config|set",
         "+config|nosuch", "+config|get|x", "+select|1", "-select|1", "-select", "+select|",
         "-@connection", "+nosuch", "(+get ~b*)", "(+@all", "%W~b*)", "(&b* +@pubsub)", "(on)",
         "clearselectors", "", "junk", "skip-sanitize-payload"]
PROBES = [line.split() for line in [
    "get a1", "get b1", "get c", "set a1 v", "set b1 v get", "strlen a1", "copy a1 b1",
    "mget a1 b1 c", "config get x", "config set x y", "select 0", "select 1", "publish a1 m",
    "publish b1 m", "subscribe a1 b1", "psubscribe a*", "psubscribe a1", "unsubscribe c",
    "auth x", "flushall", "ping"]]


@pytest.fixture
def both(server, oracle):
    clients = server.connect(), oracle.connect()
    yield clients
    for client in clients:
        remove_users(client)


def command_table(client):
    """Each runnable command's arity and categories, by name."""
    entries = client("COMMAND")
    entries += [subcommand for entry in entries for subcommand in entry[9]]
    return {entry[0].decode(): (entry[1], set(entry[6])) for entry in entries if not entry[9]}


def requests_for(name, arity):
    """Every argument is named for its position, or else is a count of keys."""
    start = name.split("|")
    for length in range(abs(arity), abs(arity) + (4 if arity < 0 else 1)):
        words = [*start, *(f"k{at}" for at in range(len(start), length))]
        if name.startswith(("eval", "fcall", "bzmpop", "blmpop")) or name in (
                "zunionstore", "zinterstore", "zdiffstore"):
            words[2] = min(length - 3, 2)
        elif name in ("lmpop", "zmpop", "sintercard", "zintercard", "zunion", "zinter", "zdiff"):
            words[1] = min(length - 2, 2)
        yield words


def test_every_command_has_the_same_categories(both):
    ours, theirs = map(command_table, both)
    shared = ours.keys() & theirs.keys()
    assert len(shared) > 240
    if str(both[1].info()["redis_version"]).startswith("7.0."):
        shared.remove("wait")  # which was not yet in @blocking
    assert {name: ours[name][1] ^ theirs[name][1] for name in shared
            if ours[name][1] != theirs[name][1]} == {}


def test_every_command_needs_the_same_rights_on_each_argument(both):
    users = {f"{at}{rights}": [*(f"~k{other}" for other in range(1, 20) if other != at),
                               *([f"%{rights}~k{at}"] if rights else [])]
             for at in POSITIONS for rights in ("", "R", "W")}
    ours, theirs = map(command_table, both)
    # Redis 7.0 checks no key of a PFMERGE that has no source. In 8.8, DELEX may compare a value
    # that the user cannot read.
    requests = [words for name in sorted(ours.keys() & theirs.keys())
                for words in requests_for(name, ours[name][0])
                if words not in (["pfmerge", "k1"], ["delex", "k1", "k2", "k3"])]
    requests += [line.split(" ") for line in WITH_KEYWORDS]
    questions = [("ACL", "DRYRUN", user, *words) for words in requests for user in users
                 if f"k{user[0]}" in words]
    answers = []
    for client in both:
        for name, patterns in users.items():
            client("ACL", "SETUSER", name, "+@all", "&*", *patterns)
        answers.append([type(reply) for reply in client.pipeline(questions)])
    assert answers[0].count(bytes) > 1000
    # An older oracle takes fewer arguments, as for ZRANK.
    differing = {words[3:] for words, mine, other in zip(questions, *answers)
                 if other not in (mine, ReplyError)}
    assert not differing, sorted(differing, key=str)


def test_random_rules_give_the_same_rights(both):
    has_same_texts = str(both[1].info()["redis_version"]).startswith("8.8")
    draw = random.Random(1)
    for _ in range(400):
        rules = draw.choices(RULES, k=draw.randint(1, 3))
        steps = [("ACL", "SETUSER", "u"), ("ACL", "SETUSER", "u", *rules), ("ACL", "GETUSER", "u"),
                 ("ACL", "LIST"), *(("ACL", "DRYRUN", "u", *probe) for probe in PROBES)]
        for step, mine, other in zip(steps, *(client.pipeline(steps) for client in both)):
            # We hide passwords; and of two faults, Redis tells of a parenthesis first.
            may_differ = "(redacted)" in str(mine) or "Unmatched" in str(other)
            assert type(mine) is type(other), (rules, step)
            assert mine == other or may_differ or not has_same_texts, (rules, step)
