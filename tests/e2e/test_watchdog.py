"""The watchdog, with the test in systemd's place. tests/nic runs it under the real unit."""

import signal
import socket

import pytest

from rig import wait_until
from rig.waiting import TIMEOUT_S

CHECKS_PER_TIMEOUT = 4


@pytest.fixture
def systemd(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(tmp_path / "notify"))
        listener.settimeout(TIMEOUT_S)
        yield listener


@pytest.fixture
def watched(start_mayfly, systemd):
    server = start_mayfly("kernel", busy_reply_threshold=1,
                          env={"NOTIFY_SOCKET": systemd.getsockname(), "WATCHDOG_USEC": "2000000"})
    while b"READY=1" not in (message := systemd.recv(4096)):
        assert b"WATCHDOG" not in message
    return server


def test_a_long_script_is_not_a_stuck_core(watched, systemd):
    watched.connect().send("EVAL", "while true do end", 0)
    wait_until(lambda: "BUSY" in watched.run_tool("redis-cli", "GET", "key"))
    for _ in range(2 * CHECKS_PER_TIMEOUT):
        assert systemd.recv(4096) == b"WATCHDOG=1"
    assert watched.connect()("SCRIPT", "KILL") == "OK"
    watched.stop()
    while systemd.recv(4096) != b"WATCHDOG_USEC=0":
        pass


def test_a_stuck_core_ends_the_process(watched):
    watched.connect().send("DEBUG", "SLEEP", 3600)
    watched.wait_for_exit(status=-signal.SIGABRT)
    assert "core 0 has been stuck for 2 seconds" in watched.log()
