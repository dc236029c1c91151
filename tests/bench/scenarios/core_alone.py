"""The core with no network: requests on one and two cores, and a storm's slices in CPU time."""

import re
import statistics

import storms
from driver import MAYFLY, Figure
from rig import BUILD
from rig.network import HERE
from rig.servers import CPUS

ORDER = 10
STRING = "SET {key} {value} EX 3600"
LOGGED = "SET with the journal on"  # as for a replica, though nothing reads it
# How many keys, what each is filled with, and the command.
WORKLOADS = {
    "GET": (1_000_000, STRING, "GET {key}"),
    "GET of one key": (1, STRING, "GET {key}"),
    "SET": (1_000_000, STRING, STRING),
    LOGGED: (1_000_000, STRING, STRING),
    "INCR": (1_000_000, "SET {key} 0", "INCR {key}"),
    "HSET": (1_000_000, "HSET {key} a {value} b {value}", "HSET {key} b {value}"),
}
SPEED = Figure("ops_per_s", "operations a second")
FILL = Figure("new_keys_per_s", "new keys a second, while filling")
LINE = Figure("line_ns", "a cache line's trip between the CPUs, ns")
SLICES = [Figure("cpu_ns_per_key", "CPU time for each key, ns"), Figure("slices", "slices"),
          Figure("slice_p99_us", "p99 of a slice's CPU time, µs"),
          Figure("slice_max_us", "longest, µs"),
          Figure("undisturbed_max_us", "longest without a timer interrupt, µs"),
          Figure("afterwards_max_us", "the same, while tables shrink and memory returns, µs")]


def measure(bench, *words):
    command = ["taskset", "--cpu-list", ",".join(map(str, CPUS)), BUILD / "bench" / "in_process"]
    runs = [dict(re.findall(r"(\w+)=(\S+)", HERE.run(*command, *words, timeout=600).stdout))
            for _ in range(bench.options.runs)]
    return {MAYFLY: {name: statistics.median(float(run[name]) for run in runs) for name in runs[0]}}


def run(bench):
    for name, (keys, *commands) in WORKLOADS.items():
        mode = "journal" if name == LOGGED else "commands"
        for cores in 1, 2:
            if bench.wants(workload := f"{name}, {cores} core{'s' * (cores - 1)}"):
                bench.add(workload, [SPEED] + [FILL] * (name == "SET") + [LINE] * (cores == 2),
                          measure(bench, mode, bench.scaled(keys), bench.scaled(5_000_000),
                                  16, cores, *commands))
    if bench.wants("storm"):
        bench.add("storm", SLICES, measure(bench, "storm", bench.scaled(storms.KEYS)))
