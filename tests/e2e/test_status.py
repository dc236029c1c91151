"""mayflyctl status, and the admin socket that it talks to."""

import json
import stat

import pytest

from rig import BUILD, wait_until
from rig.network import HERE


def status(server):
    return json.loads(server.ctl("--json", "status").stdout)


def total(report, figure):
    return sum(core[figure] for core in report["cores"])


def test_status_counts_each_cores_work(server):
    server.close_connections()
    before = status(server)
    clients = [server.connect() for _ in range(64)]
    for number, client in enumerate(clients):
        client.pipeline(("SET", f"{number}:{key}", 1) for key in range(50))
    wait_until(lambda: total(status(server), "connections") == 64, "earlier clients to go")
    after = status(server)
    assert len(after["cores"]) == len(server.settings["cores"].split(","))
    assert total(after, "keys") == 3200
    assert total(after, "requests") - total(before, "requests") == 3200
    for old, new in zip(before["cores"], after["cores"]):
        assert new["connections"] and new["keys"] and new["requests"] > old["requests"]
    if server.link:
        assert total(after, "packets_in") - total(before, "packets_in") >= 3 * 64
        assert total(after, "packets_out") - total(before, "packets_out") >= 2 * 64
    else:
        assert after["device"] is None


@pytest.mark.servers("xdp4")
def test_status_shows_the_device_and_a_row_for_each_core(server):
    lines = [line.split() for line in server.ctl("status").stdout.splitlines()]
    assert ["device", "af_xdp:eth0"] in lines and ["link", "up"] in lines
    assert {"CORE", "PACKETS", "CONNECTIONS", "REQUESTS", "KEYS"} <= set(lines[-5])
    assert [line[0] for line in lines[-4:]] == ["0", "1", "2", "3"]


@pytest.mark.servers("kernel")
def test_the_admin_socket_is_its_owners_alone(server):
    assert stat.S_IMODE(server.admin_socket.stat().st_mode) & 0o077 == 0


def test_status_without_a_daemon_names_the_socket(tmp_path):
    done = HERE.run(BUILD / "mayflyctl", "--socket", tmp_path / "none.sock", "status", check=False)
    assert done.returncode == 3 and "none.sock" in done.stderr
