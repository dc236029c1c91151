"""The stack on a real link: ARP, ping, routers, crowds, and segments that no kernel would send."""

import random
import socket
import threading

import pytest

from rig import Connection, Link, wait_until
from rig.frames import ACK, RST, SYN, Stranger
from rig.network import HERE
from rig.servers import FOUR_CORES


@pytest.mark.parametrize("cores", ["0", FOUR_CORES])
def test_the_first_arp_request_and_ping_are_answered(start_mayfly, own, cores):
    server = start_mayfly(cores=cores)
    stranger = own(Stranger(server.link))
    stranger.send_arp_request()
    assert stranger.receive()[20:32] == b"\0\2" + stranger.server_mac + socket.inet_aton(
        server.address)
    stranger.send_ping(b"odd")
    assert stranger.receive()[34:45:8] == b"\0o"

    # Every core has learnt the client from its request, and need not ask.
    clients = [server.connect() for _ in range(32)]
    assert {client("PING") for client in clients} == {"PONG"}
    assert clients[0].info("dataplane")["net_arp_requests_sent"] == 0

    stranger.send_arp_request(sender=server.address)
    wait_until(lambda: f"02:00:00:00:00:63 also claims {server.address}" in server.log())


@pytest.mark.servers("xdp1")
def test_a_closed_port_is_refused(server):
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((server.address, server.port + 1), 30)


@pytest.mark.servers("xdp4")
def test_a_syn_ack_comes_a_third_time_and_bytes_may_come_one_by_one_backwards(server, own):
    stranger = own(Stranger(server.link))
    stranger.send_segment(999, SYN, options=b"\x63\x00\x01\x01")  # an option of length zero
    stranger.send_segment(1000, SYN)
    answers = [stranger.receive_segment() for _ in range(3)]
    start = answers[0][1]
    assert answers == [(SYN | ACK, start, b"")] * 3

    request = b"ECHO " + b"0123456789" * 10 + b"\r\n"
    for offset in reversed(range(len(request))):
        stranger.send_segment(1000, ACK, 1 + offset, start + 1, request[offset:offset + 1])
    while not (reply := stranger.receive_segment()[2]):
        pass
    stranger.send_segment(1000, RST, 1 + len(request))
    assert reply == b"$100\r\n" + request[5:]


def test_clients_are_served_and_get_in_during_a_burst_of_syns(start_mayfly, own):
    server = start_mayfly()
    established = server.connect()
    stranger = own(Stranger(server.link))
    syns = [stranger.segment(port, SYN) for port in range(1, 20_001)]
    done = threading.Event()

    def burst():
        for start in range(0, 1_000_000, 200):
            for frame in syns[start % len(syns):][:200]:
                stranger.socket.send(frame)
            if done.wait(0.002):
                return

    sender = threading.Thread(target=burst)
    sender.start()
    try:
        wait_until(lambda: established.info("dataplane")["tcp_cookies_sent"] > 5000)
        for count in range(1, 51):
            assert server.connect()("INCR", "n") == 2 * count - 1
            assert established("INCR", "n") == 2 * count
    finally:
        done.set()
        sender.join()
    counted = established.info("dataplane")
    assert counted["tcp_cookies_accepted"] > 0
    assert counted["tcp_half_open"] <= 1024


def test_syns_are_answered_after_crowds_come_and_go(start_mayfly):
    server = start_mayfly(cores=FOUR_CORES)
    local = server.connect(local=True)
    for _ in range(3):
        crowd = [server.connect() for _ in range(800)]
        assert {client("PING") for client in crowd} == {"PONG"}
        for client in crowd:
            client.close()
        wait_until(lambda: local.info("dataplane")["tcp_connections"] == 0)


def test_a_port_in_time_wait_serves_its_client_again(start_mayfly):
    server = start_mayfly()
    local = server.connect(local=True)
    for _ in range(5):
        with socket.socket() as connected:
            connected.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            connected.bind((server.link.near_address, 7777))
            wait_until(lambda: connected.connect_ex((server.address, server.port)) == 0)
            client = Connection(connected)
            assert client("QUIT") == "OK"
            assert client.read_to_end() == b""
        wait_until(lambda: local.info("dataplane")["tcp_time_wait"] == 1)
    counted = local.info("dataplane")
    assert (counted["tcp_time_wait_reused"], counted["tcp_resets_received"]) == (4, 0)


@pytest.fixture
def forwarding():
    """Makes the tests' own namespace a router between its links."""
    HERE.run("sysctl", "net.ipv4.ip_forward=1")
    yield
    HERE.run("sysctl", "net.ipv4.ip_forward=0")


@pytest.mark.usefixtures("forwarding")
def test_a_client_behind_a_gateway_on_a_narrow_path(start_mayfly, own):
    near, far = own(Link()), own(Link())
    server = start_mayfly(link=near, cores=FOUR_CORES, dataplane_gateway=near.near_address)
    far.use_kernel()
    far.host.ip(f"route add {server.address} via {far.near_address}")
    HERE.ip(f"route add {far.address} dev {far.near_interface} mtu lock 1000")
    value = random.Random(1).randbytes(200_000)
    server.connect()("SET", "k", value)
    with far.host.entered():
        clients = [own(Connection(socket.create_connection((server.address, server.port), 30)))
                   for _ in range(4)]
    for client in clients:
        intact = client("GET", "k") == value
        assert intact
    assert clients[0].info("dataplane")["tcp_path_mtu_reductions"] == len(clients)


@pytest.mark.parametrize("offloads", ["yes", "no"])
@pytest.mark.parametrize("veth_segments", ["on", "off"])
def test_large_replies_arrive_whole_whoever_cuts_them_up(start_mayfly, own, offloads,
                                                         veth_segments):
    link = own(Link())
    link.host.run("ethtool", "--offload", link.interface, "tx", veth_segments, "tso", veth_segments)
    client = start_mayfly(link=link, dataplane_offloads=offloads).connect()
    values = [random.Random(size).randbytes(size) for size in (1, 1449, 8200, 65_536, 1_000_001)]
    client.pipeline(("SET", len(value), value) for value in values)
    intact = client.pipeline(("GET", len(value)) for value in values * 3) == values * 3
    assert intact
    counted = client.info("dataplane")
    assert bool(counted["packets_segmented"]) == (offloads == "yes")
    assert counted["dropped_send_stalled"] == 0
