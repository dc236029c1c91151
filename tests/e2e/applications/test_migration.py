"""A server that holds job queues moves to Mayfly and back with equal data."""

import pytest

from applications import job_names
from ctl import ask
from replication import contents
from rig.servers import FOUR_CORES

PATIENT = ("--max-pause", 5000)
EVENTS = "bull:jobs:events"


def data_of(server):
    """Every key, and what the stream of events keeps besides its entries."""
    client = server.connect(protocol=3)
    stream = client("XINFO", "STREAM", EVENTS)
    return (contents(server, databases=[0]), client("XINFO", "GROUPS", EVENTS),
            [stream[name] for name in (b"last-generated-id", b"max-deleted-entry-id",
                                       b"entries-added")])


def pending(client):
    return [(entry, consumer, deliveries) for entry, consumer, _, deliveries
            in client("XPENDING", EVENTS, "audit", "-", "+", 100)]


@pytest.mark.parametrize("program", ["redis_8_8", "valkey_9_1"])
def test_queues_move_in_and_back(request, start_redis, start_mayfly, lan, queues, program):
    source = start_redis(request.getfixturevalue(program), lan(), repl_diskless_sync_delay=0)
    node = start_mayfly("af_xdp", lan(), cores=FOUR_CORES)
    old, new = source.connect(), node.connect()
    runnable, postponed = job_names(0, plain=6), job_names(0, postponed=3)
    for queue in queues:
        queue.start_producer(source)
        queue.add(runnable + postponed)
    for queue in queues:
        queue.wait_for_accepted(runnable + postponed)
        queue.close()
    old("XGROUP", "CREATE", EVENTS, "audit", 0)
    old("XREADGROUP", "GROUP", "audit", "first", "COUNT", 5, "STREAMS", EVENTS, ">")
    acknowledged, claimed, deleted = (entry for entry, *_ in pending(old)[:3])
    old("XDEL", EVENTS, deleted)

    before = data_of(source), pending(old)
    moved = ask(node, "migrate", "run", f"{source.address}:{source.port}", *PATIENT)
    assert (moved["keys_compared"], moved["keys_different"]) == (old("DBSIZE"), 0)
    assert (data_of(node), pending(new)) == before and len(before[1]) == 5

    # The old server follows Mayfly while the workers run the jobs that it had accepted.
    for queue in queues:
        queue.start_worker(node)
    for queue in queues:
        queue.wait_for("finished", runnable)
        queue.check_results(node, runnable)
        queue.close()
        assert sorted(queue.noted("started")) == runnable, queue.name
    assert new("XACK", EVENTS, "audit", acknowledged) == 1
    assert new("XCLAIM", EVENTS, "audit", "second", 0, claimed)
    new("XREADGROUP", "GROUP", "audit", "second", "COUNT", 4, "STREAMS", EVENTS, ">")
    # Heartbeats and locks could expire between two readings.
    for key in new("KEYS", "*"):
        if new("TTL", key) >= 0:
            new("EXPIRE", key, 3600, "GT")

    before = data_of(node), pending(new)
    assert ask(node, "migrate", "back", *PATIENT)["keys_different"] == 0
    assert (data_of(source), pending(old)) == before and len(before[1]) == 8
    assert old.info()["role"] == "master"
    assert [old("ZCARD", key) for key in ("bull:jobs:delayed", "rq:scheduled:default",
                                          "schedule")] == [len(postponed)] * 3
    for queue in queues:
        queue.check_results(source, runnable)
