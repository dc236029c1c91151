"""Where memory is, in a guest with two NUMA nodes of one CPU each."""

import collections
import contextlib
import re

import pytest

from guest import TWO_NODES, Guest
from rig import wait_until

MIB = 1 << 20
KEYS, BATCH, VALUE_BYTES = 400000, 1000, 100


@pytest.fixture(scope="module")
def guest():
    with contextlib.closing(Guest("virtio", "vfio-pci", TWO_NODES)) as booted:
        booted.bind(booted.driver)
        booted.start(cores="0,1")
        yield booted
        booted.stop()


def resident_bytes(guest, pattern):
    """By node, in the daemon's mappings whose line of numa_maps matches."""
    found = collections.Counter()
    for line in guest.run(f"grep '{pattern}' /proc/$daemon/numa_maps").splitlines():
        for node, pages in re.findall(r" N(\d)=(\d+)", line):
            found[int(node)] += int(pages) * int(re.search(r"pagesize_kB=(\d+)", line)[1]) * 1024
    return found


def client_of_core(guest, core):
    for _ in range(64):
        before = guest.ctl("status")["cores"][core]["connections"]
        client = guest.connect()
        client("PING")
        if guest.ctl("status")["cores"][core]["connections"] > before:
            return client
    raise AssertionError(f"no connection reached core {core}")


def test_each_node_has_its_packet_buffers(guest):
    hugepages = resident_bytes(guest, " huge")
    assert min(hugepages[0], hugepages[1]) > 16 * MIB


def test_items_are_near_their_writer_and_tables_near_their_owner(guest):
    """The second writer starts while the first one's pages are free, and must not take them."""
    for writer in (0, 1):
        client = client_of_core(guest, writer)
        client("FLUSHALL", "SYNC")
        for first in range(0, KEYS, BATCH):
            client("MSET", *(word for key in range(first, first + BATCH)
                             for word in (key, "v" * VALUE_BYTES)))
        near, far = f"prefer:{writer}", f"prefer:{1 - writer}"
        assert resident_bytes(guest, near).keys() == {writer}
        assert resident_bytes(guest, far).keys() == {1 - writer}
        assert resident_bytes(guest, near)[writer] > KEYS * VALUE_BYTES
        # What stays on the other node is its half of the tables.
        wait_until(lambda: MIB < resident_bytes(guest, far)[1 - writer] < 12 * MIB, "the release")
