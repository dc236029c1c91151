"""A disk that tests can fill."""

import errno

import pytest

from rig.network import HERE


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
