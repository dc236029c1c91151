"""Replicas end up equal to their primary, whichever of the two is Redis."""

from replication import (address_of, assert_copies, await_link, await_stream, contents,
                         resynchronisations, state, writing)
from rig import ReplyError, wait_until

LIBRARY = "#!lua name=lib\nredis.register_function{function_name='f', flags={'no-writes'}, " \
          "callback=function() return 7 end}"


def cut_until_noticed(replica):
    with replica.link.cut(), replica.connect(local=True) as client:
        wait_until(lambda: client.info()["master_link_status"] == "down", "the timeout")


def test_a_chain_of_every_pairing_stays_equal_across_a_cut_link(mayfly, peer):
    primary = mayfly(requirepass="secret", repl_ping_replica_period=1)
    second, third, fourth = mayfly(masterauth="secret"), peer(), mayfly()
    with primary.connect() as client:
        client("AUTH", "secret")
        client("FUNCTION", "LOAD", LIBRARY)
        second.connect()("SET", "left over", 1)
        assert second.connect()("REPLICAOF", *address_of(primary)) == "OK"
        await_link(second)
        client("CONFIG", "SET", "requirepass", "")
    second.connect()("CONFIG", "SET", "masterauth", "")
    with writing(primary) as go_on:
        for replica, source in ((third, second), (fourth, third)):
            replica.connect()("REPLICAOF", *address_of(source))
            await_link(replica)
        second.connect()("CONFIG", "SET", "repl-timeout", 2)
        cut_until_noticed(second)
        second.connect()("CONFIG", "SET", "repl-timeout", 60)
        await_link(second)
        fourth.connect()("CLIENT", "KILL", "TYPE", "master")
        go_on()
    assert_copies(primary, second, third, fourth)
    assert fourth.connect()("FCALL", "f", 0) == 7
    for source in (primary, third):
        full, partial = resynchronisations(source)
        assert full == 1 and partial >= 1


def test_moving_in_from_redis_and_back_needs_one_snapshot(mayfly, peer):
    old, new = peer(repl_diskless_sync="no"), mayfly()
    with writing(old) as go_on:
        new.connect()("REPLICAOF", *address_of(old))
        await_link(new)
        go_on()
    assert_copies(old, new)
    old.connect()("CONFIG", "SET", "repl-ping-replica-period", 3600)
    await_stream(old, new)
    new.connect()("REPLICAOF", "NO", "ONE")
    old.connect()("REPLICAOF", *address_of(new))
    with writing(new) as go_on:
        await_link(old)
        new.connect()("CLIENT", "KILL", "TYPE", "replica")
        go_on()
    assert_copies(new, old)
    assert resynchronisations(new) == (0, 2)


def test_roles_change_under_writes_and_a_restart_resumes(mayfly):
    first = mayfly(appendonly="yes")
    second = mayfly(save="3600 1")
    with writing(first) as go_on:
        second.connect()("REPLICAOF", *address_of(first))
        await_link(second)
        go_on()
    assert_copies(first, second)
    first.connect().pipeline([("DEBUG", "SET-ACTIVE-EXPIRE", 0), ("SET", "brief0", 1, "PX", 1)])
    await_stream(first, second)
    second.restart(replicaof=address_of(first))
    first.connect()("DEBUG", "SET-ACTIVE-EXPIRE", 1)
    with writing(first):
        await_link(second)
    assert_copies(first, second)
    assert resynchronisations(first) == (1, 1)

    second.connect()("REPLICAOF", "NO", "ONE")
    client = first.connect()
    client("SET", "lost with the old primary", 1)
    blocked = first.connect()
    blocked.send("BLPOP", "nothing", 0)
    wait_until(lambda: state(first)["blocked_clients"] == 1)
    client("REPLICAOF", *address_of(second))
    assert isinstance(reply := blocked.read(), ReplyError) and "UNBLOCKED" in str(reply)
    with writing(second):
        await_link(first)
    assert_copies(second, first)
    assert client("EXISTS", "lost with the old primary") == 0
    assert contents(first.restart()) == contents(second)
