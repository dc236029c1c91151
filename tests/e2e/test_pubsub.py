"""Publishing and subscribing across cores, and the limits on unread output."""

import threading

import pytest

from rig import encode, in_parallel, wait_until
from rig.resp import Push

pytestmark = pytest.mark.servers("xdp4")


def subscriber(server, *words, protocol=2):
    connection = server.connect(protocol)
    assert connection(*words)[2] == 1
    return connection


def test_every_subscriber_hears_every_publisher_in_its_order(server):
    listeners = [subscriber(server, "SUBSCRIBE", "news", protocol=2 + i % 2) for i in range(6)]
    listeners += [subscriber(server, "PSUBSCRIBE", "n*s", protocol=2 + i % 2) for i in range(2)]

    def publish(name):
        commands = [("PUBLISH", "news", f"{name} {i}") for i in range(500)]
        assert set(server.connect().pipeline(commands)) == {len(listeners)}

    in_parallel(publish, "abcd")
    for index, listener in enumerate(listeners):
        messages = [listener.read() for _ in range(2000)]
        opening = [b"message", b"news"] if index < 6 else [b"pmessage", b"n*s", b"news"]
        assert all(message[:-1] == opening for message in messages)
        assert {type(message) for message in messages} == {Push if index % 2 else list}
        for name in b"abcd":
            assert [int(message[-1][2:]) for message in messages
                    if message[-1][0] == name] == list(range(500))


def test_a_message_published_after_another_arrives_after_it(server):
    listener = subscriber(server, "PSUBSCRIBE", "*")
    publishers = [server.connect() for _ in range(8)]
    for i in range(400):
        publishers[i % 8]("PUBLISH", f"channel {i % 3}", i)
    assert [int(listener.read()[3]) for _ in range(400)] == list(range(400))


def test_the_counts_are_what_arrives_while_subscribers_come_and_go(server):
    done = threading.Event()

    def publish():
        publisher, counted = server.connect(), 0
        while not done.is_set():
            counted += sum(publisher.pipeline([("PUBLISH", "c", "m")] * 50))
        return counted

    def come_and_go(listener):
        heard = 0
        for _ in range(60):
            assert listener("SUBSCRIBE", "c") == [b"subscribe", b"c", 1]
            assert listener.read()[0] == b"message"
            listener.send("UNSUBSCRIBE")
            heard += 1
            while listener.read()[0] == b"message":
                heard += 1
        assert listener("PING") == "PONG"
        return heard

    def listen():
        try:
            return sum(in_parallel(come_and_go, [server.connect() for _ in range(4)]))
        finally:
            done.set()

    heard, *counted = in_parallel(lambda job: job(), [listen, publish, publish])
    assert heard == sum(counted)


def test_a_pipeline_hears_itself_until_it_unsubscribes(server):
    client = server.connect(3)
    client.send_raw(b"".join(encode(*words) for words in [
        ("PUBLISH", "c", 0), ("SUBSCRIBE", "c"), ("PUBLISH", "c", 1), ("UNSUBSCRIBE", "c"),
        ("PUBLISH", "c", 2), ("PING",)]))
    assert [client.read() for _ in range(7)] == [
        0, [b"subscribe", b"c", 1], 1, [b"message", b"c", b"1"], [b"unsubscribe", b"c", 0], 0,
        "PONG"]


def test_shard_channels_are_a_namespace_of_their_own(server, client):
    sharded = subscriber(server, "SSUBSCRIBE", "c")
    everything = subscriber(server, "PSUBSCRIBE", "*")
    assert client.pipeline([("SPUBLISH", "c", 1), ("PUBLISH", "c", 2)]) == [1, 1]
    assert sharded.read() == [b"smessage", b"c", b"1"]
    assert everything.read() == [b"pmessage", b"*", b"c", b"2"]


def test_pubsub_counts_each_name_once_over_all_cores(server, client):
    listeners = [subscriber(server, "SUBSCRIBE", "a") for _ in range(12)]
    for listener in listeners:
        listener("PSUBSCRIBE", "p*")
    listeners[0]("SUBSCRIBE", "b")
    assert sorted(client("PUBSUB", "CHANNELS")) == [b"a", b"b"]
    assert client("PUBSUB", "CHANNELS", "[b-z]") == [b"b"]
    assert client("PUBSUB", "NUMSUB", "a", "b", "c") == [b"a", 12, b"b", 1, b"c", 0]
    assert client("PUBSUB", "NUMPAT") == 1
    assert client.info("clients")["pubsub_clients"] == 12
    assert listeners[0]("RESET") == "RESET"
    for listener in listeners[1:]:
        listener.close()
    wait_until(lambda: client.info("clients")["pubsub_clients"] == 0)
    assert client.pipeline([("PUBSUB", "CHANNELS"), ("PUBSUB", "NUMPAT")]) == [[], 0]


def test_large_and_binary_messages_arrive_whole(server, client):
    listeners = [subscriber(server, "SUBSCRIBE", b"\0\r\n", protocol=2 + i % 2) for i in range(4)]
    payloads = [b"", b"*3\r\n$7\r\n", bytes(range(256)) * 4096, b"x" * 14300, b"end"]
    client.pipeline(("PUBLISH", b"\0\r\n", payload) for payload in payloads)
    for listener in listeners:
        assert [listener.read()[2] for _ in payloads] == payloads


def test_a_huge_pattern_is_refused(client):
    assert "longer than 4096" in client.error("PSUBSCRIBE", "a", "*a" * 3000)
    assert client("PUBSUB", "NUMPAT") == 0


def test_a_publisher_waits_for_delivery_and_loses_nothing(server, client):
    # Wherever the others are, the publisher's own core cannot deliver until the publisher yields.
    payload, publisher = b"x" * 2_500_000, subscriber(server, "SUBSCRIBE", "c", protocol=3)
    listeners = [publisher, *(subscriber(server, "SUBSCRIBE", "c") for _ in range(4))]
    publisher.pipeline([("MULTI",), ("PUBLISH", "c", payload), ("PUBLISH", "c", payload)])
    publisher.send_raw(encode("EXEC") + encode("PUBLISH", "c", "last"))
    assert publisher.read() == [5, 5]
    for listener in listeners:
        assert [listener.read()[2] for _ in range(2)] == [payload, payload]
    assert publisher.read() == 5
    assert {listener.read()[2] for listener in listeners} == {b"last"}
    assert client.info("stats")["pubsub_publisher_stalls"] > 0


def disconnections(client):
    return client.info("stats")["client_output_buffer_limit_disconnections"]


@pytest.mark.parametrize("limits", ["pubsub 1mb 0 0", "pubsub 0 256kb 1"], ids=["hard", "soft"])
def test_a_subscriber_that_does_not_read_is_disconnected(server, client, limits):
    client("CONFIG", "SET", "client-output-buffer-limit", limits)
    subscriber(server, "SUBSCRIBE", "c")
    reading = subscriber(server, "SUBSCRIBE", "c")
    for _ in range(100):
        client("PUBLISH", "c", b"x" * 100_000)
        assert len(reading.read()[2]) == 100_000
    wait_until(lambda: client("PUBSUB", "NUMSUB", "c") == [b"c", 1])
    assert disconnections(client) == 1


def test_a_normal_client_has_its_own_limit(server, client):
    client("SET", "big", b"x" * 8_000_000)
    client("CONFIG", "SET", "client-output-buffer-limit", "pubsub 1mb 0 0")
    assert len(client("GET", "big")) == 8_000_000
    client("CONFIG", "SET", "client-output-buffer-limit", "normal 1mb 0 0")
    greedy = server.connect()
    greedy.send("GET", "big")
    assert len(greedy.read_to_end()) < 8_000_000
    assert disconnections(client) == 1


def test_the_limits_are_set_by_class(client):
    name = "client-output-buffer-limit"
    client("CONFIG", "SET", name, "replica 1gb 1mb 5  NORMAL 3m 2m 1")
    expected = b"normal 3000000 2000000 1 slave 1073741824 1048576 5 pubsub 33554432 8388608 60"
    for bad, complaint in [("normal 1 1", "Wrong number"), ("master 1 1 1", "Invalid client class"),
                           ("pubsub 1 1 1 normal x 1 1", "Error in hard")]:
        assert complaint in client.error("CONFIG", "SET", name, bad)
    assert client("CONFIG", "GET", name)[1] == expected


@pytest.mark.parametrize("readers, patterns", [(2, 30), (200, 1)])
def test_subscribers_share_a_large_message(start_mayfly, readers, patterns):
    server = start_mayfly(device="kernel", cores="0", maxmemory_clients="5mb")
    client, listeners = server.connect(), [server.connect(2 + i % 2) for i in range(readers)]
    for listener in listeners:
        listener.pipeline(("PSUBSCRIBE", "*" * (1 + i)) for i in range(patterns))
    before, payload = peak_resident_bytes(server), b"x" * 900_000
    assert client("PUBLISH", "news", payload) == readers * patterns
    for listener in listeners:
        assert all(listener.read()[3] == payload for _ in range(patterns))
    assert peak_resident_bytes(server) - before < 30 << 20


def test_many_small_messages_stay_within_maxmemory_clients(start_mayfly):
    server = start_mayfly(device="kernel", cores="0", maxmemory_clients="4mb")
    client, stuck = server.connect(), [subscriber(server, "PSUBSCRIBE", "*") for _ in range(4)]
    stuck += [subscriber(server, "SUBSCRIBE", "news")]
    healthy = subscriber(server, "SUBSCRIBE", "news")
    while (receivers := client.pipeline([("PUBLISH", "news", b"x" * 1000)] * 100)[-1]) > 1:
        assert all(healthy.read()[2] == b"x" * 1000 for _ in range(100))
        assert client.info("memory")["mem_clients_normal"] < 6 << 20
    assert receivers == 1 and client.info("stats")["evicted_clients"] == len(stuck)


def peak_resident_bytes(server):
    with open(f"/proc/{server.pid}/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))
