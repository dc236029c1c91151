"""A replica stops at a command that it cannot apply, and says so."""

import json

import pytest

from replication import await_link, state
from replication.test_replica import EMPTY_SNAPSHOT, MockPrimary, full_resynchronisation
from rig import encode, wait_until

SECRET = "s3cret"


def commands(*each):
    return b"".join(encode(*words) for words in each)


@pytest.mark.parametrize("bad, name, keeps_serving", [
    ([("MULTI",), ("SET", "half", 1), ("json.set", SECRET), ("EXEC",)], "JSON.SET", True),
    ([("no\r\nrole:master", SECRET)], "NO??ROLE?MASTER", True),
    ([("LPUSH", "before", SECRET)], "LPUSH", True),
    ([("EXPIRE", "before", 1000, SECRET)], "EXPIRE", True),
    ([("MULTI",), ("GETSET", "before", "\r\n-ERR"), ("GETSET", "before", 1),
      ("SADD", "before", SECRET), ("EXEC",)], "SADD", False),
], ids=["unknown", "strange name", "wrong type", "unknown option", "error in a transaction"])
def test_a_replica_stops_until_an_operator_restarts_it(start_mayfly, own, bad, name, keeps_serving):
    primary = own(MockPrimary())
    replica = start_mayfly("kernel", replicaof=list(primary.listener.getsockname()))
    client, good = replica.connect(), commands(("SET", "before", 1))
    link = own(primary.accept(full_resynchronisation(EMPTY_SNAPSHOT), good, commands(
        *bad, ("SET", "after", 2), ("REPLCONF", "GETACK", "*")))[0])
    wait_until(lambda: state(replica)["replication_stopped"], "the replica to stop")
    await_link(replica, "down")
    now = state(replica)
    assert (now["replication_stopped_command"], now["slave_priority"]) == (name, 0)
    sent = link.read_to_end().split()
    assert all(int(sent[at + 2]) <= len(good) for at, word in enumerate(sent) if word == b"ACK")
    if keeps_serving:
        assert client("MGET", "before", "half", "after") == [b"1", None, None]
        assert now["slave_repl_offset"] == len(good)
    else:
        assert client.error("GET", "before").startswith("MASTERDOWN")
    status = json.loads(replica.ctl("--json", "replica", "status").stdout)
    assert (status["link"], status["stopped_at_command"]) == ("stopped", name)
    assert name in replica.log() and SECRET not in f"{replica.log()}{now}{status}"

    if name == "JSON.SET":
        primary.listener.settimeout(1.5)
        with pytest.raises(TimeoutError):
            primary.accept()
        primary.listener.settimeout(60)
    assert client("REPLICAOF", *primary.listener.getsockname()) == "OK"
    assert state(replica)["slave_priority"] == 0
    link, asked = primary.accept(full_resynchronisation(EMPTY_SNAPSHOT), good)
    own(link)
    assert asked == [b"?", b"-1"]
    wait_until(lambda: state(replica)["slave_repl_offset"] == len(good) and
               state(replica)["slave_priority"] == 100)
    assert client("GET", "before") == b"1" and not state(replica)["replication_stopped"]


def test_a_stopped_replica_is_not_counted(start_mayfly):
    primary = start_mayfly("kernel")
    replica = start_mayfly("kernel", replicaof=[primary.address, primary.port], databases=2)
    await_link(replica)
    writer = primary.connect()
    writer.pipeline([("SELECT", 5), ("SET", "k", 1)])
    wait_until(lambda: state(primary)["connected_slaves"] == 0)
    assert writer("WAIT", 1, 50) == 0
    writer("CONFIG", "SET", "min-replicas-to-write", 1)
    assert writer.error("SET", "k", 2).startswith("NOREPLICAS")
    assert replica.connect()("REPLICAOF", "NO", "ONE") == "OK"
    assert not state(replica)["replication_stopped"]
