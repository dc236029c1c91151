"""Runs benchmark scenarios against Mayfly and its peers, and prints tables of medians.

Each file in scenarios/ has a docstring, a run(bench) that takes a driver.Bench, and optionally an
ORDER (lowest first, 50 by default).
"""

import argparse
import importlib
import pathlib
import shutil

from driver import Bench
from rig import network

SCENARIOS = {file.stem: importlib.import_module(f"scenarios.{file.stem}")
             for file in sorted(pathlib.Path(__file__).with_name("scenarios").glob("*.py"))}


def parse_arguments():
    names = sorted(SCENARIOS, key=lambda name: getattr(SCENARIOS[name], "ORDER", 50))
    listing = "\n".join(f"  {name:18}{SCENARIOS[name].__doc__.splitlines()[0]}" for name in names)
    parser = argparse.ArgumentParser(prog="make bench ONLY='SCENARIO ...' ARGS=",
                                     epilog=f"scenarios:\n{listing}",
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("scenarios", nargs="*", default=names, help="all of them by default")
    add("--runs", type=int, default=3, help="of each measurement, for its median (3)")
    add("--scale", type=float, default=1, help="a factor on numbers of keys and on long times")
    add("--seconds", type=int, default=5, help="of each throughput measurement (5)")
    add("--rows", default="", metavar="TEXT", help="only the workloads whose names hold this")
    add("--peer", action="append", dest="peers", metavar="PROGRAM",
        help="instead of valkey-server and redis-server from PATH; may be repeated")
    add("--alone", action="store_const", const=[], dest="peers", help="no peers")
    add("--device", default="af_xdp", choices=["af_xdp", "af_packet", "kernel"])
    add("--trace", action="append", default=[], dest="traces", type=pathlib.Path, metavar="FILE",
        help="big-endian 32-bit key numbers, plain or .xz; may be repeated")
    options = parser.parse_args()
    if options.peers is None:
        options.peers = list(filter(shutil.which, ["valkey-server", "redis-server"]))
    problems = [*(f"no scenario {name}" for name in options.scenarios if name not in SCENARIOS),
                *(f"no program {peer}" for peer in options.peers if not shutil.which(peer)),
                *(f"no file {trace}" for trace in options.traces if not trace.is_file())]
    if options.runs < 1 or options.scale <= 0:
        problems.append("--runs and --scale must be above 0")
    if problems:
        parser.error("; ".join(problems))
    return options


def main():
    options = parse_arguments()
    try:
        network.isolate()
    except OSError as error:
        raise SystemExit(error) from error
    bench = Bench(options)
    print(bench.describe())
    for name in options.scenarios:
        print(f"\n## {name}: {SCENARIOS[name].__doc__.strip()}\n", flush=True)
        SCENARIOS[name].run(bench)
        bench.print_table()


if __name__ == "__main__":
    main()
