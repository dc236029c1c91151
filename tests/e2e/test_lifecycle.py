"""What clients see of a stop and a restart, and the sample config."""

import signal

import pytest

from rig import ROOT
from rig.servers import FOUR_CORES


def test_the_sample_cache_config_evicts(start_mayfly):
    client = start_mayfly("kernel", file=ROOT / "configs/cache.conf", maxmemory="8mb").connect()
    assert set(client.pipeline(("SET", key, bytes(1000)) for key in range(20_000))) == {"OK"}
    assert 0 < client("DBSIZE") < 10_000


@pytest.mark.parametrize("how", ["SHUTDOWN", signal.SIGTERM, signal.SIGINT])
def test_a_stop_closes_connections_and_the_link_can_be_used_again(start_mayfly, how):
    server = start_mayfly(cores=FOUR_CORES)
    clients = [server.connect() for _ in range(8)]
    assert all(client("INCR", "n") for client in clients)
    if how == "SHUTDOWN":
        clients[0].send("SHUTDOWN")
    else:
        server.process.send_signal(how)
    server.wait_for_exit()
    assert [client.read_to_end() for client in clients] == [b""] * 8
    assert not server.admin_socket.exists()
    assert server.start().connect()("DBSIZE") == 0


def test_it_starts_again_on_the_same_link_after_a_kill(start_mayfly):
    server = start_mayfly()
    orphan = server.connect()
    assert orphan("PING") == "PONG"
    server.kill()
    assert server.start().connect()("PING") == "PONG"
    with pytest.raises(ConnectionResetError):
        orphan("PING")
    assert server.link.interface in server.ctl("status").stdout
