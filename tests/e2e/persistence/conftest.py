"""Servers on four cores, on disks that are small or faulty."""

import contextlib
import errno

import pytest

from rig import ROOT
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


class SmallDisk:
    """A file system of 4 MiB."""

    def __init__(self, path):
        self.path = path
        path.mkdir()
        HERE.run("mount", "-t", "tmpfs", "-o", "size=4m", "small", path)

    def fill(self):
        with pytest.raises(OSError) as caught:
            (self.path / "filler").write_bytes(bytes(5 << 20))
        assert caught.value.errno == errno.ENOSPC

    def free(self):
        (self.path / "filler").unlink()

    def close(self):
        HERE.run("umount", "--lazy", self.path)


@pytest.fixture
def small_disk(own, tmp_path):
    return own(SmallDisk(tmp_path / "small"))
