"""Requests in any shape and any pieces, malformed ones too, and the ways a connection ends."""

import random
import socket
import struct
import time

import pytest

from rig import encode, wait_until

MALFORMED = [
    (b"*x\r\n", "invalid multibulk length"),
    (b"*\r\n", "invalid multibulk length"),
    (b"*2147483648\r\n", "invalid multibulk length"),
    (b"*99999999999999999999\r\n", "invalid multibulk length"),
    (b"*1\r\n+PING\r\n", "expected '$', got '+'"),
    (b"*2\r\n$3\r\nGET\r\n*1\r\n", "expected '$', got '*'"),
    (b"*1\r\n$x\r\n", "invalid bulk length"),
    (b"*1\r\n$\r\n", "invalid bulk length"),
    (b"*1\r\n$-1\r\n", "invalid bulk length"),
    (b"*1\r\n$04\r\n", "invalid bulk length"),
    (b"*1\r\n$536870913\r\n", "invalid bulk length"),
    (b'SET k "open\r\n', "unbalanced quotes in request"),
    (b"SET k 'closed'early\r\n", "unbalanced quotes in request"),
    (b"x" * 65_537, "too big inline request"),
    # Redis waits for 64 KiB of digits, and then calls the count too big. Mayfly need not wait.
    (b"*" + b"1" * 65_536, "invalid multibulk length"),
    (b"*1\r\n$" + b"1" * 65_536, "invalid bulk length"),
]

REQUESTS = (encode("SET", b"k\r\n", b"$3\r\n\x00\xff") + b"PING\r\n*0\r\n" +
            encode("GET", b"k\r\n") + b'ECHO "a b"\n' + encode("ECHO", "") +
            encode("MGET", *["x"] * 10))
REPLIES = (b"+OK\r\n+PONG\r\n$6\r\n$3\r\n\x00\xff\r\n$3\r\na b\r\n$0\r\n\r\n*10\r\n" +
           b"$-1\r\n" * 10)


def test_a_malformed_request_costs_only_its_own_connection(server, client):
    for served, (request, complaint) in enumerate(MALFORMED, 1):
        offender = server.connect()
        assert offender("PING") == "PONG"
        offender.send_raw(request)
        assert offender.read_to_end().decode() == f"-ERR Protocol error: {complaint}\r\n"
        assert client("INCR", "served") == served


def test_requests_run_up_to_a_malformed_one_and_no_further(server, client):
    offender = server.connect()
    offender.send_raw(encode("SET", "before", 1) + b"*x\r\n" + encode("SET", "after", 1))
    assert offender.read_to_end() == b"+OK\r\n-ERR Protocol error: invalid multibulk length\r\n"
    assert client("KEYS", "*") == [b"before"]


def test_requests_split_at_any_byte(client):
    for split in range(1, len(REQUESTS)):
        # The PING's reply shows that the first piece has been taken in by itself.
        client.send_raw(b"PING\r\n" + REQUESTS[:split])
        assert client.read() == "PONG"
        client.send_raw(REQUESTS[split:])
        assert client.read_raw(len(REPLIES)) == REPLIES, f"split at {split}"


def test_requests_that_arrive_byte_by_byte(client):
    for byte in REQUESTS:
        client.send_raw(bytes([byte]))
        time.sleep(0.0005)
    assert client.read_raw(len(REPLIES)) == REPLIES


def test_many_connections_in_random_pieces(server):
    draw = random.Random(1)
    unsent = {server.connect(): REQUESTS * 100 for _ in range(20)}
    while waiting := [client for client in unsent if unsent[client]]:
        client, size = draw.choice(waiting), draw.choice([1, 7, 100, 1448, 3000])
        client.send_raw(unsent[client][:size])
        unsent[client] = unsent[client][size:]
    for client in unsent:
        assert client.read_raw(len(REPLIES) * 100) == REPLIES * 100


def test_inline_commands(client):
    for line, reply in [(b"PING\r\n", "PONG"), (b"ping\n", "PONG"),
                        (b"\r\n\n  \r\n*-1\r\nPING\r\n", "PONG"),
                        (b"  SET \t k   v  \r\n", "OK"), (b"GET k\r\n", b"v"),
                        (b'ECHO "a\\x00\\n\\"b"\r\n', b'a\x00\n"b'), (b'ECHO ""\r\n', b""),
                        (b"ECHO 'it\\'s \\n'\r\n", b"it's \\n"),
                        (b"ECHO " + b"x" * 60_000 + b"\r\n", b"x" * 60_000)]:
        client.send_raw(line)
        assert client.read() == reply, line[:40]


def test_keys_and_values_are_binary_safe(client):
    keys = [b"", bytes(range(256)), b"k" * 100_000, b"k" * 100_001,
            *(b"k%ck" % byte for byte in range(256))]
    client.pipeline(("SET", key, key[::-1] + b"\r\n") for key in keys)
    assert client("MGET", *keys) == [key[::-1] + b"\r\n" for key in keys]
    assert sorted(client("KEYS", "*")) == sorted(keys)


def test_a_request_with_very_many_arguments(client):
    numbers = [b"%d" % number for number in range(50_000)]
    assert client("MSET", *(word for number in numbers for word in (number, number))) == "OK"
    assert client("MGET", *numbers) == numbers
    assert client("DEL", *numbers) == len(numbers)


def test_hello_switches_the_protocol(client):
    assert client("HELLO", 3)[b"proto"] == 3
    client.send("GET", "absent")
    assert client.read_raw(3) == b"_\r\n"
    assert client.error("HELLO", 4).startswith("NOPROTO")
    assert client("HELLO", 2)[4:6] == [b"proto", 2]
    client.send("GET", "absent")
    assert client.read_raw(5) == b"$-1\r\n"


def test_quit_answers_and_runs_nothing_further(server, client):
    leaving = server.connect()
    leaving.send_raw(encode("PING") + encode("QUIT") + encode("SET", "k", 1))
    assert leaving.read_to_end() == b"+PONG\r\n+OK\r\n"
    assert client("EXISTS", "k") == 0


def test_a_half_closed_connection_gets_its_replies(client):
    client.send_raw(encode("INCR", "n") * 100)
    client.socket.shutdown(socket.SHUT_WR)
    assert client.read_to_end() == b"".join(b":%d\r\n" % number for number in range(1, 101))


@pytest.mark.parametrize("ending", ["close", "reset"])
def test_connections_that_end_midway_are_forgotten(server, client, ending):
    client("SET", "large", bytes(1 << 20))
    for last_words in [b"", encode("SET", "k", "value")[:-4], encode("GET", "large") * 20] * 8:
        with server.connect() as leaving:
            assert leaving("PING") == "PONG"
            leaving.send_raw(last_words)
            if ending == "reset":
                leaving.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER,
                                          struct.pack("ii", 1, 0))
    wait_until(lambda: client.info("clients")["connected_clients"] == 1, "the clients to go")
    assert client("EXISTS", "k") == 0


def test_client_kill_reaches_every_core(server, client):
    victims = [server.connect() for _ in range(12)]
    for victim in victims:
        address = "addr={}:{} ".format(*victim.socket.getsockname()).encode()
        identity = victim("CLIENT", "ID")
        assert address in client("CLIENT", "LIST", "ID", identity)
        assert client("CLIENT", "KILL", "ID", identity) == 1
        assert victim.read_to_end() == b""
