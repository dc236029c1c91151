"""Private networks.

After isolate() the process is in a network namespace with no route out. Every further host is a
namespace without a name, held open by a descriptor, and every child dies with its parent. So runs
cannot meet, and even a killed one leaves nothing behind.
"""

import contextlib
import ctypes
import itertools
import json
import os
import subprocess
import tempfile

from rig.waiting import TIMEOUT_S

CLONE_NEWNS = 0x00020000
CLONE_NEWNET = 0x40000000
SCRATCH = "/run/mayfly-tests"

_libc = ctypes.CDLL(None, use_errno=True)
_link_numbers = itertools.count()
_subnet_numbers = itertools.count(1)


def _check(result, what):
    if result:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")


def _open_namespace():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def _new_subnet():
    number = next(_subnet_numbers) % 512
    return f"198.{18 + number // 256}.{number % 256}"


def isolate():
    """Moves the calling thread, with its future threads and children, off the real network."""
    if os.geteuid():
        raise PermissionError("network namespaces need root: use sudo")
    _check(_libc.unshare(CLONE_NEWNS), "unshare")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    # Servers keep their connection records here, by address, and every network reuses addresses.
    subprocess.run(["mount", "--no-mtab", "-t", "tmpfs", "tmpfs", "/dev/shm"], check=True)
    if os.environ.get("TMPDIR") != SCRATCH:
        # A private /run takes all temporary files with it, DPDK's too; libxdp's are in bpf.
        for kind, place in [("tmpfs", "/run"), ("bpf", "/sys/fs/bpf")]:
            subprocess.run(["mount", "--no-mtab", "-t", kind, kind, place], check=True)
        os.mkdir(SCRATCH)
        os.environ["TMPDIR"] = tempfile.tempdir = SCRATCH
    _check(_libc.unshare(CLONE_NEWNET), "unshare")
    HERE.descriptor = _open_namespace()
    HERE.ip("link set lo up")


class Host:
    """A network namespace."""

    def __init__(self, descriptor=None):
        self.descriptor = descriptor

    @classmethod
    def create(cls):
        with HERE.entered():
            _check(_libc.unshare(CLONE_NEWNET), "unshare")
            host = cls(_open_namespace())
        host.ip("link set lo up")
        return host

    @property
    def path(self):
        return f"/proc/{os.getpid()}/fd/{self.descriptor}"

    @contextlib.contextmanager
    def entered(self):
        """Sockets and processes that the thread makes meanwhile belong to this host."""
        previous = _open_namespace()
        try:
            _check(_libc.setns(self.descriptor, CLONE_NEWNET), "setns")
            yield
        finally:
            _check(_libc.setns(previous, CLONE_NEWNET), "setns")
            os.close(previous)

    def popen(self, command, **options):
        """Starts a process, which is killed if the calling thread ends first."""
        with self.entered():
            return subprocess.Popen(["setpriv", "--pdeathsig", "KILL", *map(str, command)],
                                    **options)

    def run(self, *command, check=True, timeout=TIMEOUT_S, text=True, **options):
        """Runs a command to its end. Returns the CompletedProcess, with its output."""
        with self.entered():
            done = subprocess.run(["setpriv", "--pdeathsig", "KILL", *map(str, command)], text=text,
                                  capture_output=True, timeout=timeout, **options)
        if check and done.returncode:
            raise AssertionError(f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}")
        return done

    def ip(self, *lines):
        self.run("ip", "-batch", "-", input="\n".join(lines) + "\n")

    def close(self):
        os.close(self.descriptor)


HERE = Host()


class Link:
    """A veth pair to a new `host`, whose end is `interface` and is meant to have `address`.

    The near end, `near_interface` on `near_host`, is the tests' own with `near_address`, or a port
    of a Lan's switch. DPDK takes the far end as it is; for a kernel's stack, use_kernel() first.
    """

    interface = "eth0"

    def __init__(self, lan=None, queues=1, mtu=1500):
        self.host = Host.create()
        self.near_host = lan.switch if lan else HERE
        self.near_interface = near = f"link{next(_link_numbers)}"
        subnet = lan.subnet if lan else _new_subnet()
        self.address = lan.new_address() if lan else f"{subnet}.1"
        self.near_address = f"{subnet}.2"
        shape = f"mtu {mtu} numrxqueues {queues} numtxqueues {queues}"
        self.near_host.ip(
            f"link add {near} {shape} type veth peer name eth0 {shape} netns {self.host.path}",
            f"link set {near} master bridge0" if lan else
            f"address add {self.near_address}/24 dev {near}")
        _bring_up(self.host, self.interface)
        _bring_up(self.near_host, near)

    def use_kernel(self, wanted=True):
        """Gives the address to the far host's kernel, or takes it back."""
        self.host.ip(f"address replace {self.address}/24 dev eth0" if wanted else
                     "address flush dev eth0")

    @contextlib.contextmanager
    def loss(self, percent, match="meta protocol ip"):
        """Truly loses that share of the matching packets, each way. Yields a Loss."""
        loss = Loss(self.near_host, self.near_interface, percent, match)
        try:
            yield loss
        finally:
            loss.end()

    def cut(self):
        """A context in which nothing crosses the link, and neither end is told."""
        return self.loss(100, match="")

    def close(self):
        self.near_host.ip(f"link delete {self.near_interface}")
        self.host.close()


def _bring_up(host, interface):
    # DPDK's virtual drivers neither finish partial checksums nor take oversize frames.
    host.run("ethtool", "--offload", interface, "tx", "off", "tso", "off", "gso", "off")
    host.ip(f"link set {interface} addrgenmode none", f"link set {interface} up")


class Loss:
    """Packet loss on an interface.

    A packet dropped on its way out is reported to the local sender, which tries again at once: no
    loss. So those are forwarded instead, to a spare veth that drops all it gets.
    """

    def __init__(self, host, interface, percent, match):
        self.host, self.table, self.sink = host, f"loss_{interface}", f"{interface}s"
        self.interface, self.final = interface, None
        # The hook comes before segmentation, and would lose whole trains of packets at once.
        host.ip(f"link set {interface} gso_max_segs 1",
                f"link add {self.sink} type veth peer name {self.sink}p",
                f"link set {self.sink} up", f"link set {self.sink}p up")
        chosen = f"{match} numgen random mod 10000 <= {round(percent * 100) - 1}"
        host.run("nft", "-f", "-", input=f"""table netdev {self.table} {{
            counter from_server {{ }}
            counter to_server {{ }}
            chain arriving {{
                type filter hook ingress device {interface} priority 0
                {chosen} counter name from_server drop
            }}
            chain leaving {{
                type filter hook egress device {interface} priority 0
                {chosen} counter name to_server fwd to {self.sink}
            }}
            chain sink {{ type filter hook ingress device {self.sink}p priority 0; policy drop; }}
        }}""")

    def dropped(self):
        """Packets lost, as {"to_server": n, "from_server": n}."""
        if self.final:
            return self.final
        listing = self.host.run("nft", "--json", "list", "counters", "table", "netdev", self.table)
        return {entry["counter"]["name"]: entry["counter"]["packets"]
                for entry in json.loads(listing.stdout)["nftables"] if "counter" in entry}

    def end(self):
        self.final = self.dropped()
        self.host.run("nft", "delete", "table", "netdev", self.table)
        self.host.ip(f"link delete {self.sink}", f"link set {self.interface} gso_max_segs 65535")


class Lan:
    """A switch that joins the tests, at `near_address`, and every Link(lan)."""

    def __init__(self):
        self.switch = Host.create()
        self.subnet = _new_subnet()
        self.near_address = f"{self.subnet}.2"
        self.near_interface = near = f"link{next(_link_numbers)}"
        self._host_numbers = itertools.count(10)
        HERE.ip(f"link add {near} type veth peer name uplink netns {self.switch.path}",
                f"address add {self.near_address}/24 dev {near}")
        self.switch.ip("link add bridge0 type bridge", "link set uplink master bridge0",
                       "link set uplink up", "link set bridge0 up")
        _bring_up(HERE, near)

    def new_address(self):
        return f"{self.subnet}.{next(self._host_numbers)}"

    def close(self):
        HERE.ip(f"link delete {self.near_interface}")
        self.switch.close()
