"""`make install`, `make uninstall` and `make deb`. tests/package/run installs for real."""

import pathlib
import re
import shutil

from rig import BUILD, ROOT
from rig.network import HERE
from rig.servers import Mayfly


def make(*words):
    return HERE.run("env", "--unset=MAKEFLAGS", "make", "-C", ROOT, "--assume-old=all",
                    f"BUILD={BUILD}", *words, timeout=300).stdout


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def test_install_and_uninstall(tmp_path):
    stage = tmp_path / "a stage"
    make("install", f"DESTDIR={stage}", "PREFIX=/opt/cache")
    prefix = stage / "opt/cache"
    assert files_in(stage) == {f"opt/cache/{name}" for name in files_in(prefix)}
    assert "mayflyd" in HERE.run(prefix / "bin/mayflyd", "--version").stdout
    assert ("ExecStart=/opt/cache/bin/mayflyd /opt/cache/etc/mayfly/mayfly.conf --run-as mayfly"
            in (prefix / "lib/systemd/system/mayfly.service").read_text())
    for page, expected in (("man8/mayflyd.8", "run-as"), ("man1/mayflyctl.1", "nic bind")):
        shown = HERE.run("man", "--warnings", "--local-file", prefix / "share/man" / page)
        assert expected in shown.stdout and not shown.stderr
    HERE.run("bash", "-n", prefix / "share/bash-completion/completions/mayflyctl")

    config = prefix / "etc/mayfly/mayfly.conf"
    assert config.stat().st_mode & 0o777 == 0o640
    config.write_text("requirepass mine\n")
    for target in ("install", "uninstall"):
        make(target, f"DESTDIR={stage}", "PREFIX=/opt/cache")
        assert config.read_text() == "requirepass mine\n"
    assert files_in(prefix) == {"etc/mayfly/mayfly.conf"}


def test_systemd_accepts_the_unit(tmp_path):
    make("install", f"PREFIX={tmp_path}")
    checked = HERE.run("systemd-analyze", "verify", "--man=no",
                       tmp_path / "lib/systemd/system/mayfly.service")
    assert "mayfly" not in checked.stdout + checked.stderr


def test_the_unpacked_package_serves_without_the_checkout(own, tmp_path):
    package, root = tmp_path / "mayfly.deb", tmp_path / "root"
    make("deb", f"DEB={package}")
    HERE.run("dpkg-deb", "--raw-extract", package, root)
    assert "/etc/mayfly/mayfly.conf" in (root / "DEBIAN/conffiles").read_text().split()
    depends = set(re.findall(r"[\w.+-]+", HERE.run("dpkg-deb", "-f", package, "Depends").stdout))
    abi, = re.findall(r"librte-eal(\d+)", " ".join(depends))
    assert {f"librte-net-af-xdp{abi}", f"librte-mempool-ring{abi}", f"librte-net-e1000-{abi}",
            "lua-cjson", "lua-bitop"} <= depends

    server = own(Mayfly(binary=root / "usr/bin/mayflyd", file=root / "etc/mayfly/mayfly.conf",
                        run_as="nobody", logfile="", admin_socket="mayfly.sock",
                        wrapper=["unshare", "--mount", "sh", "-c",
                                 'mount -t tmpfs gone "$0" && exec "$@"', ROOT]))
    # The config names the service's folder, which only a real installation makes.
    server.file.write_text(server.file.read_text().replace("/var/lib/mayfly", str(server.dir)))
    shutil.chown(server.dir, "nobody")
    client = server.start().connect()
    assert list(pathlib.Path(f"/proc/{server.pid}/root{ROOT}").iterdir()) == []
    assert client("EVAL", "return cjson.encode({bit.bor(1, 2)})", 0) == b"[3]"
    assert "af_xdp" in HERE.run(root / "usr/bin/mayflyctl", "--socket", server.admin_socket,
                                "status").stdout
