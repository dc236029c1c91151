"""What an idle server costs, and that a busy one keeps polling."""

import time

import pytest

from rig import BUILD, wait_until
from rig.servers import FOUR_CORES, ONE_CORE

MIB = 1 << 20


@pytest.mark.parametrize("device, cores", [("kernel", ONE_CORE), ("af_xdp", ONE_CORE),
                                           ("af_packet", FOUR_CORES), ("memif", ONE_CORE)])
def test_an_idle_server_naps_and_is_small(start_mayfly, device, cores):
    mayfly = start_mayfly(device, cores=cores)
    client = mayfly.connect(local=device == "memif")
    client("SET", "key", "value", "EX", 3600)

    def is_idle():
        before_s = mayfly.cpu_seconds()
        time.sleep(0.6)
        return mayfly.cpu_seconds() - before_s < 0.6 * 0.05

    wait_until(is_idle, "a spell under 5% of a CPU", timeout_s=10)
    assert client("GET", "key") == b"value"
    sanitized = BUILD.name in ("address", "thread")
    assert sanitized or mayfly.resident_bytes() < 128 * MIB


def test_a_core_polls_through_short_pauses(start_mayfly):
    # At this priority the core has its CPU to itself, whatever else the machine does.
    client = start_mayfly(wrapper=["nice", "-n", "-20"]).connect()

    def polls_through():
        before = client.info("dataplane")["core_naps"]
        for _ in range(200):
            client("PING")
            time.sleep(0.0001)
        return client.info("dataplane")["core_naps"] - before < 50

    wait_until(polls_through, "a run of requests with few naps")
