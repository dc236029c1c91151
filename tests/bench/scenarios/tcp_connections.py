"""Crowds of idle connections, of brief ones, and of SYNs that are never completed."""

import contextlib
import csv
import multiprocessing
import resource
import socket
import statistics
import time

from driver import MAYFLY, Figure
from rig import Link, wait_until
from rig.frames import SYN, Stranger
from rig.network import HERE

ORDER = 60
HELD_BY_A_PROCESS = 10_000
SYNS_PER_S = 50_000


@contextlib.contextmanager
def in_background(job, *arguments):
    """Runs job(ready, *arguments) in a process, from when it sets `ready` until the block ends."""
    ready = multiprocessing.Event()
    process = multiprocessing.Process(target=job, args=(ready, *arguments), daemon=True)
    process.start()
    try:
        wait_until(lambda: ready.is_set() or not process.is_alive())
        yield
        assert process.is_alive(), f"{job.__name__} ended early"
    finally:
        process.kill()
        process.join()


def hold(ready, server, source, count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    held = [socket.create_connection((server.address, server.port), None, (source, 1024 + number))
            for number in range(count)]
    for connection in held:
        connection.sendall(b"PING\r\n")
        assert connection.recv(7) == b"+PONG\r\n"
    ready.set()
    time.sleep(3600)


def send_syns(ready, link):
    stranger = Stranger(link)
    syns = [stranger.segment(port, SYN) for port in range(1, 60_001)]
    ready.set()
    start = time.monotonic()
    for sent in range(0, SYNS_PER_S * 3600, 50):
        for number in range(sent, sent + 50):
            stranger.socket.send(syns[number % len(syns)])
        time.sleep(max(0, start + sent / SYNS_PER_S - time.monotonic()))


def request_rate(server, seconds):
    return server.load("load", keys=10_000, seconds=seconds)["ops_per_s"]


def cycle_rate(server, cycles):
    # The client would otherwise run out of ports.
    HERE.run("sysctl", "net.ipv4.tcp_max_tw_buckets=1000")
    output = server.run_tool("redis-benchmark", "-k", 0, "-t", "ping_mbulk", "-n", cycles, "--csv",
                             timeout=3600)
    return float(next(csv.reader(output.splitlines()[-1:]))[1])


def measure_idle(bench, server, count):
    """The crowd also burdens the clients' kernel, so the rate is compared, second by second, with
    that of a twin server which has no crowd."""
    request_rate(server, 1)
    resident = server.resident_bytes()
    with contextlib.ExitStack() as holders:
        link = holders.enter_context(contextlib.closing(Link()))
        twin = holders.enter_context(bench.started(MAYFLY, link=link))
        for number, first in enumerate(range(0, count, HELD_BY_A_PROCESS)):
            source = f"{server.address.rpartition('.')[0]}.{100 + number}"
            HERE.ip(f"address replace {source}/24 dev {bench.link.near_interface}")
            holders.enter_context(in_background(
                hold, server, source, min(HELD_BY_A_PROCESS, count - first)))
        assert server.connect().info("clients")["connected_clients"] == count + 1
        each = (server.resident_bytes() - resident) / count
        return {"bytes": each, "kept": statistics.median(
            100 * request_rate(server, 1) / request_rate(twin, 1)
            for _ in range(2 * bench.options.seconds))}


def measure_cycles(server, count):
    cycle_rate(server, count // 20)
    resident = server.resident_bytes()
    figures = {"cycles": cycle_rate(server, count)}
    if server.name == MAYFLY:
        client = server.connect()
        wait_until(lambda: client.info("dataplane")["tcp_connections"] == 1)
    return {**figures, "growth": (server.resident_bytes() - resident) / 1024}


def measure_syns(bench, server):
    with in_background(send_syns, bench.link):
        return {"requests": request_rate(server, bench.options.seconds),
                "cycles": cycle_rate(server, bench.scaled(20_000))}


def run(bench):
    held, cycles = bench.scaled(100_000), bench.scaled(1_000_000)
    cycle_figure = Figure("cycles", "connect-request-close cycles a second", max)
    # A peer's connections lie mostly in the kernel, and it may not have that many descriptors.
    bench.compare(f"{held:,} idle connections", [
        Figure("bytes", "resident bytes each"), Figure("kept", "rate kept by 50 active ones, %")],
        lambda server: measure_idle(bench, server, held), names=[MAYFLY])
    bench.compare(f"{cycles:,} brief connections", [
        cycle_figure, Figure("growth", "resident growth, KiB")],
        lambda server: measure_cycles(server, cycles), runs=1)
    bench.compare(f"during {SYNS_PER_S:,} SYNs a second", [
        Figure("requests", "requests a second, established clients", max), cycle_figure],
        lambda server: measure_syns(bench, server))
