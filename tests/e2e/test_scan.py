"""SCAN returns every key that is there throughout, however the tables resize meanwhile."""

import itertools

import pytest

pytestmark = pytest.mark.servers("xdp1", "xdp4")

LASTING = {b"lasting:%d" % number for number in range(3000)}
BATCHES = [[f"passing:{batch}:{number}" for number in range(2000)] for batch in range(40)]
GROW = [("MSET", *(word for key in batch for word in (key, 1))) for batch in BATCHES]
SHRINK = [("DEL", *batch) for batch in BATCHES]


def scan(client, *options, between=lambda: None):
    cursor, found = 0, []
    while True:
        cursor, keys = client("SCAN", cursor, *options)
        found += keys
        # JavaScript clients hold the cursor in a double.
        assert 0 <= int(cursor) < 2**53
        if cursor == b"0":
            return found
        between()


@pytest.mark.parametrize("before, during", [([], GROW), (GROW, SHRINK), ([], GROW + SHRINK + GROW)],
                         ids=["growing", "shrinking", "both"])
def test_scan_misses_nothing_during_resizes(server, client, before, during):
    client.pipeline([*(("SET", key, 1) for key in LASTING), *before])
    writer, changes = server.connect(), iter(during)
    found = scan(client, "COUNT", 30, "MATCH", "lasting:*",
                 between=lambda: writer.pipeline(itertools.islice(changes, 1)))
    assert set(found) == LASTING
    assert next(changes, None) is None, "the scan ended before the changes did"


def test_a_quiet_scan_returns_each_key_and_only_its_database(client):
    client.pipeline([("SELECT", 1), ("SET", "elsewhere", 1), ("SELECT", 0),
                     *(("SET", key, 1) for key in LASTING)])
    for count in (1, 10, 1000):
        assert set(scan(client, "COUNT", count)) == LASTING


def test_any_cursor_is_harmless(client):
    client.pipeline(("SET", key, 1) for key in LASTING)
    for cursor in (1, 12345, 2**32, 2**53 - 1, 2**63, 2**64 - 1):
        assert set(client("SCAN", cursor)[1]) <= LASTING
