"""Large values and long pipelines, on a clean link and a lossy one, to readers fast and slow."""

import random

import pytest

from rig import encode, in_parallel, wait_until

MIB = 1 << 20


def assert_same_bytes(got, expected):
    """Spares pytest from comparing megabytes for its report."""
    intact = got == expected
    assert intact, f"{len(got)} bytes came back for {len(expected)}, and they differ"


@pytest.mark.servers("xdp1", "xdp4")
def test_8_mb_values_survive_packet_loss(server):
    def round_trip(number):
        value = random.Random(number).randbytes(8 * MIB)
        client = server.connect()
        assert client("SET", number, value) == "OK"
        assert_same_bytes(client("GET", number), value)

    with server.link.loss(2) as loss:
        in_parallel(round_trip, range(3))
    # The values alone are some 17,000 packets each way.
    assert min(loss.dropped().values()) > 200


def test_values_of_every_size(client):
    noise = random.Random(1).randbytes(4 * MIB + 1)
    sizes = [*range(300), *range(1400, 1500),
             *(2**power + step for power in range(9, 23) for step in (-1, 0, 1))]
    assert set(client.pipeline(("SET", size, noise[:size]) for size in sizes)) == {"OK"}
    for size, value in zip(sizes, client.pipeline(("GET", size) for size in sizes)):
        assert_same_bytes(value, noise[:size])


@pytest.mark.servers("xdp4")
def test_a_value_of_512_mb_and_no_more(client):
    noise = random.Random(1).randbytes(MIB)
    client.send_raw(b"*3\r\n$3\r\nSET\r\n$3\r\nbig\r\n$%d\r\n" % (512 * MIB))
    for number in range(512):
        client.send_raw(b"%4d" % number + noise[4:])
    client.send_raw(b"\r\n")
    assert client.read() == "OK"
    assert "exceeds maximum allowed size" in client.error("APPEND", "big", "x")
    client.send("GET", "big")
    assert client.read_raw(12) == b"$536870912\r\n"
    for number in range(512):
        assert_same_bytes(client.read_raw(MIB), b"%4d" % number + noise[4:])
    assert client.read_raw(2) == b"\r\n"


def test_a_client_that_stops_reading_stalls_only_itself(server, client):
    value, count = random.Random(1).randbytes(8000), 25_000
    client("SET", "k", value)
    resident = server.resident_bytes()
    stalled = server.connect()
    stalled.send_raw(encode("GET", "k") * count + encode("INCR", "finished"))
    wait_until(lambda: not stalled.is_silent())
    for _ in range(8):
        other = server.connect()
        assert [other("INCR", "others") for _ in range(20)][-1] % 20 == 0
    assert server.resident_bytes() - resident < len(value) * count / 2

    replies = b"$8000\r\n%b\r\n" % value * 100
    for _ in range(count // 100):
        assert_same_bytes(stalled.read_raw(len(replies)), replies)
    assert stalled.read() == 1


def test_a_value_outlives_its_key_while_being_sent(server, client):
    value = random.Random(1).randbytes(32 * MIB)
    client("SET", "k", value)
    slow = server.connect()
    slow.send("GET", "k")
    wait_until(lambda: not slow.is_silent())
    client.pipeline([("SETRANGE", "k", 31 * MIB, "changed"), ("DEL", "k"),
                     ("SET", "k", bytes(32 * MIB))])
    assert_same_bytes(slow.read(), value)


def test_old_versions_for_slow_readers_fall_under_the_clients_limit(start_mayfly):
    server = start_mayfly(device="kernel", maxmemory=32 * MIB, maxmemory_policy="allkeys-lru",
                          maxmemory_clients=48 * MIB)
    client = server.connect()
    client("SETRANGE", "k", 15 * MIB, "x")
    for version in range(12):
        slow = server.connect()
        slow.send("GET", "k")
        wait_until(lambda slow=slow: not slow.is_silent())
        client("SETRANGE", "k", 0, version)
        assert client.info()["mem_clients_normal"] < (48 + 2 * 16) * MIB
    assert client.info()["evicted_keys"] == 0
    assert client.info()["evicted_clients"] > 0


def test_a_pipeline_that_is_sent_whole_before_any_reply_is_read(server):
    """As redis-py does. Both ways hold far more than TCP's buffers, so the server must go on
    reading from a client that is not reading itself."""
    cache = server.redis_py()
    pipeline = cache.pipeline(transaction=False)
    values = [b"%d" % number * 400 for number in range(30_000)]
    for value in values:
        pipeline.getset("k", value)
    assert_same_bytes(pipeline.execute(), [None, *values[:-1]])
