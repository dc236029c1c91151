"""Our TCP against Linux's, when packets are lost and peers stall or vanish."""

import random
import socket

import pytest

from rig import Connection, encode, in_parallel, wait_until
from rig.network import HERE


def counters(server):
    """Through a kernel socket, which the link's troubles do not touch."""
    with server.connect(local=True) as local:
        return local.info("dataplane")


def converse(client, number, rounds):
    """Small and large requests, alone and pipelined, with every reply checked."""
    dice = random.Random(number)
    for count in range(1, rounds + 1):
        value = dice.randbytes(dice.choice([1, 30, 30, 30, 1500, 9000]))
        assert client("INCR", f"count{number}") == count
        assert client.pipeline([("SET", number, value), ("GET", number)]) == ["OK", value]


@pytest.mark.servers("xdp4")
@pytest.mark.parametrize("percent, rounds", [(1, 50), (5, 10), (10, 4)])
def test_no_reply_is_wrong_and_no_connection_hangs(server, percent, rounds):
    clients = [server.connect() for _ in range(50)]
    with server.link.loss(percent) as loss:
        in_parallel(lambda number: converse(clients[number], number, rounds), range(len(clients)))
    assert min(loss.dropped().values()) > 20


@pytest.mark.servers("xdp1")
def test_a_peer_without_sack_timestamps_or_window_scaling(server):
    switches = [f"net.ipv4.tcp_{name}" for name in ("sack", "timestamps", "window_scaling")]
    HERE.run("sysctl", *(f"{switch}=0" for switch in switches))
    try:
        clients = [server.connect() for _ in range(8)]
    finally:
        HERE.run("sysctl", *(f"{switch}=1" for switch in switches))

    def round_trip(number):
        value = random.Random(number).randbytes(200_000)
        assert clients[number].pipeline([("SET", number, value), ("GET", number)]) == ["OK", value]

    before = counters(server)["tcp_fast_recoveries"]
    with server.link.loss(2):
        in_parallel(round_trip, range(len(clients)))
    assert counters(server)["tcp_fast_recoveries"] > before


def test_closes_under_loss_leave_nothing_behind(start_mayfly):
    server = start_mayfly(tcp_keepalive=3)  # for the clients whose reset is lost

    def visit(number):
        with Connection(server.dial()) as client:
            if number % 3 == 0:
                client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1" + bytes(7))
            assert client("ECHO", number) == b"%d" % number
            if number % 3 == 1:
                assert client("QUIT") == "OK"
                assert client.read_to_end() == b""

    def only_time_wait_is_left():
        now = counters(server)
        return now["tcp_connections"] == now["tcp_time_wait"]

    with server.link.loss(3) as loss:
        in_parallel(visit, range(300))
    assert min(loss.dropped().values()) > 10
    wait_until(only_time_wait_is_left)
    assert counters(server)["tcp_accepted"] == 300
    assert server.connect(local=True).info("clients")["connected_clients"] == 1


@pytest.mark.servers("xdp1")
def test_a_transfer_resumes_though_the_window_update_is_lost(server, client):
    value = random.Random(1).randbytes(2_000_000)
    client("SET", "k", value)
    slow = server.connect()
    slow.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    probes = counters(server)["tcp_window_probes"]
    slow.send("GET", "k")
    wait_until(lambda: counters(server)["tcp_window_probes"] > probes)
    with server.link.cut() as cut:
        start = slow.socket.recv(len(value))
        wait_until(lambda: cut.dropped()["to_server"])
    reply = b"$2000000\r\n%b\r\n" % value
    intact = start + slow.read_raw(len(reply) - len(start)) == reply
    assert intact


@pytest.mark.servers("xdp1")
def test_a_fin_that_is_lost_twice_comes_a_third_time(server, client):
    with server.link.loss(100, match="tcp flags & fin == fin") as loss:
        client.send("QUIT")
        wait_until(lambda: loss.dropped()["from_server"] >= 2)
    assert client.read_to_end() == b"+OK\r\n"


@pytest.mark.servers("xdp4")
def test_a_client_that_has_shut_its_side_gets_all_its_replies(server, client):
    client.send_raw(encode("ECHO", "x" * 1000) * 1000)
    client.socket.shutdown(socket.SHUT_WR)
    assert client.read_to_end().count(b"$1000\r\n") == 1000


def test_keepalive_spares_an_idle_client_and_ends_one_that_vanished(start_mayfly):
    server = start_mayfly(tcp_keepalive=1)
    client = server.connect()
    wait_until(lambda: counters(server)["tcp_keepalive_probes"] >= 2)
    assert client("PING") == "PONG"
    with server.link.cut():
        wait_until(lambda: counters(server)["tcp_connections"] == 0)
    with pytest.raises(ConnectionResetError):
        client("PING")
