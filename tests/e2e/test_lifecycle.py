"""Starting on each device, idling, reporting and stopping."""

import re
import shutil
import signal
import time

import pytest

from rig import BUILD, ROOT, Link, Mayfly, wait_until
from rig.servers import FOUR_CORES, ONE_CORE

NOBODY = 65534
CORES = pytest.mark.parametrize("cores", [ONE_CORE, FOUR_CORES], ids=["one-core", "four-cores"])


def test_without_root_it_serves_loopback_and_says_so(own):
    server = own(Mayfly("kernel", cores=None, protected_mode=None, wrapper=[
        "setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups", "--pdeathsig", "KILL"]))
    server.binary = shutil.copy(BUILD / "mayflyd", server.dir)
    shutil.chown(server.dir, NOBODY)
    assert server.start().connect()("SET", "k", 1) == "OK"
    assert re.search(r"kernel sockets", server.log(), re.IGNORECASE)
    assert "127.0.0.1" in server.log()


@pytest.mark.parametrize("device", ["af_xdp:absent0", "af_packet:absent0", "nonsense"])
def test_a_device_that_cannot_be_opened_is_an_error(own, device):
    said = own(Mayfly(dataplane_device=device)).fail_to_start()
    assert device.rpartition(":")[2] in said
    assert "Ready to accept" not in said


@CORES
@pytest.mark.parametrize("queues", [1, 2])
@pytest.mark.parametrize("device", ["af_packet", "af_xdp"])
def test_each_device_serves(own, start_mayfly, device, queues, cores):
    server = start_mayfly(device, own(Link(queues=queues)), cores=cores)
    clients = [server.connect() for _ in range(16)]
    assert [client("INCR", "n") for client in clients] == list(range(1, 17))
    value = bytes(range(256)) * 4096
    assert clients[0].pipeline([("SET", "k", value), ("GET", "k")]) == ["OK", value]
    assert server.connect(local=True)("GET", "n") == b"16"


@CORES
def test_memif_waits_for_its_peer_and_serves_the_management_network(start_mayfly, cores):
    server = start_mayfly("memif", cores=cores)
    assert server.connect(local=True)("PING") == "PONG"
    assert "memif" in server.ctl("status").stdout


def test_the_sample_cache_config_evicts(start_mayfly):
    client = start_mayfly("kernel", file=ROOT / "configs/cache.conf", maxmemory="8mb").connect()
    assert set(client.pipeline(("SET", key, bytes(1000)) for key in range(20_000))) == {"OK"}
    assert 0 < client("DBSIZE") < 10_000


@pytest.mark.parametrize("device", ["kernel", "af_xdp"])
def test_idle_cores_nap(start_mayfly, device):
    server = start_mayfly(device, cores=FOUR_CORES)
    server.load("fill", keys=50_000, ttl=3600)

    def napping():
        before = server.cpu_seconds()
        time.sleep(0.5)
        return server.cpu_seconds() - before < 4 * 0.05 * 0.5

    wait_until(napping, "each of four cores to use under 5% of a CPU", timeout_s=20)
    assert server.connect()("DBSIZE") == 50_000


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
