"""VMware's NIC. It fills two rings for each queue, and takes only a power of two of queues."""

import contextlib

import pytest

from guest import Guest
from rig import wait_until
from test_nic import exchange, linux_counter


@pytest.fixture(scope="module")
def guest():
    with contextlib.closing(Guest("vmxnet3", "vfio-pci")) as booted:
        booted.bind(booted.driver)
        yield booted


@pytest.mark.parametrize("cores, offloads, queues",
                         [("1", "yes", 1), ("1", "no", 1), ("0,1,0", "yes", 2)])
def test_it_serves_before_and_after_a_reset(guest, request, cores, offloads, queues):
    guest.start(cores=cores, dataplane_offloads=offloads)
    request.addfinalizer(guest.stop)
    assert guest.ctl("status")["device"]["queues"] == queues
    client = guest.connect()
    for size in (1, 1449, 2897, 15400, 65537, 1 << 20):
        exchange(client, size)
    guest.ctl("port reset")
    wait_until(lambda: client.info("dataplane")["device_resets"], "the reset")
    exchange(client, 100000)
    counters = client.info("dataplane")
    assert (counters["packets_segmented"] > 0) == (offloads == "yes")
    assert counters["dropped_unsendable"] == counters["packet_buffer_shortages"] == 0
    assert linux_counter("TcpInCsumErrors") == linux_counter("IpInHdrErrors") == 0
