"""Workloads that are commands for the load tool: one server takes several, one after another."""

import collections

from driver import Figure

DEPTH = 16
SPEED = [Figure("ops_per_s", "operations a second", max),
         Figure("client_idle_percent", "client idle, %")]

# `commands` go in turn. `fill`, if any, first runs for each key and member of an empty server;
# workloads that follow with the same one and the same keys reuse the data that is there.
# `options` are the load tool's.
Workload = collections.namedtuple("Workload", "fill commands options")


def workload(fill, *commands, **options):
    return Workload(fill, commands, {"depth": DEPTH, **options})


def _measure(server, workloads, seconds, prepare):
    prepare(server)
    figures, held = {}, None
    for name, (fill, commands, options) in workloads.items():
        sizes = {size: options[size] for size in ("keys", "members") if size in options}
        if not fill or held != (fill, sizes):
            server.connect()("FLUSHALL", "SYNC")
            held = fill, sizes
            if fill:
                server.load("fill", command=fill, **sizes)
        words = [word for command in commands for word in ("--command", command)]
        result = server.load("load", *words, seconds=seconds, **options)
        figures.update({f"{name} {figure.name}": result[figure.name] for figure in SPEED})
    return figures


def compare(bench, workloads, prepare=lambda server: None):
    workloads = {name: each for name, each in workloads.items() if bench.wants(name)}
    if not workloads:
        return
    results = bench.measure(
        lambda server: _measure(server, workloads, bench.options.seconds, prepare))
    for name in workloads:
        bench.add(name, [figure._replace(name=f"{name} {figure.name}") for figure in SPEED],
                  results)
