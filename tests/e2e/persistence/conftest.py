"""Servers on four cores, on disks that are small or faulty."""

import contextlib

import pytest

from rig import ROOT
from persistence.disk import SmallDisk
from rig.network import HERE
from rig.servers import FOUR_CORES


@pytest.fixture
def start(start_mayfly):
    return lambda **settings: start_mayfly(cores=FOUR_CORES, **settings)


class FaultyDisk:
    """Start a server with `settings`; `with disk.fault(name)` takes a name from faulty_disk.c."""

    def __init__(self, library, folder):
        self._folder = folder
        self.settings = {"wrapper": ["env", f"LD_PRELOAD={library}"], "env": {
            "DISK_FAULTS": str(folder), "ASAN_OPTIONS": "verify_asan_link_order=0"}}

    @contextlib.contextmanager
    def fault(self, name):
        (self._folder / name).touch()
        try:
            yield
        finally:
            (self._folder / name).unlink()


@pytest.fixture(scope="session")
def fault_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("faults") / "disk.so"
    HERE.run("cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/e2e/persistence/faulty_disk.c")
    return library


@pytest.fixture
def disk(fault_library, tmp_path_factory):
    return FaultyDisk(fault_library, tmp_path_factory.mktemp("switches"))


@pytest.fixture
def small_disk(own, tmp_path):
    return own(SmallDisk(tmp_path / "small"))
