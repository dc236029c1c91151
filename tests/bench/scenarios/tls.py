"""TLS 1.3 with X25519, AES-256-GCM and an RSA 2048 certificate; clients show no certificate.

All of a server's threads share one CPU, Mayfly's handshake thread included. Each server uses the
OpenSSL that it was built with. In the flood, 32 connections at a time send a ClientHello and hang
up on the answer, while an established client sends 10,000 GETs a second.
"""

import pathlib
import tempfile

from driver import Figure
from rig.certificates import RSA, make_identity

ORDER = 60
PORT = 6379
THROUGHPUT = [Figure("ops_per_s", "operations a second", max),
              Figure("client_idle_percent", "client idle, %")]
HANDSHAKES = Figure("handshakes_per_s", "handshakes a second", max)
FLOOD = [Figure("calm_p99_us", "p99 before, µs", min),
         Figure("flood_p99_us", "p99 during, µs", min),
         HANDSHAKES._replace(label="ClientHellos answered a second")]
# Keys, bytes in a value, connections, pipeline depth and percent of SETs.
WORKLOADS = [(1_000_000, 32, 50, 1, 10), (1_000_000, 32, 50, 16, 10), (1_000_000, 32, 50, 64, 10),
             (100_000, 1024, 50, 16, 10), (1000, 65536, 8, 1, 0), (100, 1 << 20, 8, 1, 0),
             (100, 1 << 20, 8, 1, 100)]


def run(bench):
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        identity = make_identity(folder, "server", make_identity(folder, "root"), RSA)

        def compare(workload, figures, mode, **options):
            bench.compare(workload, figures,
                          lambda server: server.load(mode, tls=True, seconds=bench.options.seconds,
                                                     **options),
                          port=0, tls_port=PORT, tls_auth_clients="no", **identity.settings)

        for keys, size, connections, depth, sets in WORKLOADS:
            compare(f"{size:,}-byte values, {sets}% SETs, pipeline {depth}", THROUGHPUT, "load",
                    keys=bench.scaled(keys), value=size, conns=connections, depth=depth, sets=sets)
        compare("new connections", [HANDSHAKES], "handshakes", conns=16)
        compare("handshake flood", FLOOD, "flood", conns=32, live=bench.scaled(100_000))
