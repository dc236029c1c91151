"""Runs units of Redis's own Tcl suite in its external-server mode, each against a fresh
four-core Mayfly over the DPDK link, in private namespaces. It fetches and builds nothing.

tests/compat/excluded/UNIT.txt (as in type-hash.txt) names the tests to leave out, in lines of
"name<TAB>reason". A name that starts with / is a regular expression. Every unit of the
tree is run, except those that tests/compat/excluded/units.txt names in the same way.
"""

import argparse
import collections
import contextlib
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile

from rig import BUILD, Mayfly, network
from rig.servers import FOUR_CORES

# These units are closed to external servers as a whole, though their first parts need only one.
OPENED_PARTS = {"pubsubshard": 1, "acl": 1, "acl-v2": 1, "auth": 3, "info": 1, "limits": 1,
                "obuf-limits": 1, "type/hash-field-expire": 2}
EXCLUDED = pathlib.Path(__file__).with_name("excluded")
COLUMNS = {"ok": "Passed", "err": "Failed", "skip": "Excluded", "ignore": "Skipped by the suite"}
VERDICT = re.compile(r"^\[(ok|err|skip|ignore|exception|TIMEOUT)\]: (.*)", re.MULTILINE)


def full_name(unit):
    return unit if unit.startswith(("unit/", "integration/")) else f"unit/{unit}"


def parse_arguments():
    parser = argparse.ArgumentParser(prog="run-tcl", description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("tree", type=pathlib.Path, help="a Redis source tree, which is left as it is")
    add("units", nargs="*", type=full_name, help="as in type/hash; all by default")
    add("--only", action="append", default=[], metavar="TEST", help="a name, or /expression")
    add("--timeout", type=int, default=120, help="seconds that one test may take (120)")
    add("--verbose", action="store_true", help="show all that the suite prints")
    options = parser.parse_intermixed_args()
    options.units = options.units or units_of(options.tree)
    needed = [options.tree / "tests/test_helper.tcl", BUILD / "mayflyd",
              *(options.tree / f"tests/{unit}.tcl" for unit in options.units)]
    for file in needed:
        if not file.is_file():
            parser.error(f"there is no {file}")
    if not shutil.which("tclsh"):
        parser.error("tclsh is not on PATH: install Debian's tcl")
    return options


def excluded_from(unit):
    file = EXCLUDED / f"{unit.removeprefix('unit/').replace('/', '-')}.txt"
    lines = file.read_text(encoding="utf-8-sig").splitlines() if file.is_file() else []
    entries = [line.partition("\t") for line in lines if line.strip() and line[0] != "#"]
    for name, _, reason in entries:
        if not reason.strip():
            raise SystemExit(f"{file}: no tab and reason after {name!r}")
    return [name for name, _, _ in entries]


def units_of(tree):
    files = [*sorted(tree.glob("tests/unit/*.tcl")), *sorted(tree.glob("tests/unit/type/*.tcl"))]
    units = [str(file.relative_to(tree / "tests").with_suffix("")) for file in files]
    return [unit for unit in units if unit not in excluded_from("units")]


def copy_suite(tree, place):
    """The suite writes below its own folder, and looks for its tools in src/."""
    shutil.copytree(tree / "tests", place / "tests", copy_function=shutil.copyfile)
    (place / "tests/tmp").mkdir(exist_ok=True)
    for unit, parts in OPENED_PARTS.items():
        file = place / f"tests/unit/{unit}.tcl"
        if file.is_file():
            file.write_text(re.sub(r'"external:skip"(?=[} ])|external:skip', "", file.read_text(),
                                   count=parts))
    (place / "src").mkdir()
    for tool in filter(None, map(shutil.which, ["redis-cli", "redis-benchmark"])):
        (place / "src" / pathlib.Path(tool).name).symlink_to(tool)


def run_suite(unit, server, place, options):
    """Returns what it printed."""
    (place / "excluded").write_text("\n".join(excluded_from(unit)))
    command = ["tclsh", "tests/test_helper.tcl", "--host", server.address, "--port", server.port,
               "--singledb", "--ignore-encoding", "--ignore-digest", "--durable", "--single", unit,
               "--skipfile", "excluded", "--timeout", options.timeout,
               "--tags", "-masterauth",  # it needs a second server
               *(word for test in options.only for word in ("--only", test))]
    return network.HERE.run(*command, cwd=place, env={"PATH": "/usr/bin:/bin"}, check=False,
                            timeout=None, stdin=subprocess.DEVNULL, errors="replace").stdout


def run_unit(unit, place, options):
    """Returns the count of each verdict. A unit that ends early has one more failure."""
    output = ""
    try:
        with contextlib.closing(Mayfly(cores=FOUR_CORES)) as server:
            output = run_suite(unit, server.start(), place, options)
        fault = None if f"done]: {unit} " in output else f"{unit} did not run to its end"
    except AssertionError as error:
        fault = str(error)
    counts = collections.Counter(verdict for verdict, _ in VERDICT.findall(output))
    if options.verbose:
        print(output, file=sys.stderr)
    elif fault or counts["err"]:
        lines = output.partition("The End")[0].splitlines()
        dull = re.compile(r"\[(ok|skip|ignore|ready)\]|Cleanup|Starting test|$")
        print(*(line[:300] for line in lines if not dull.match(line)), sep="\n", file=sys.stderr)
    if fault:
        print(fault, file=sys.stderr)
        counts["err"] += 1
    return counts


def print_row(first, cells):
    print(f"| {first:27} |", *(f"{cell:>{len(title)}} |"
                               for cell, title in zip(cells, COLUMNS.values())), flush=True)


def main():
    options = parse_arguments()
    try:
        network.isolate()
    except OSError as error:
        raise SystemExit(error) from error
    place = pathlib.Path(tempfile.mkdtemp())
    copy_suite(options.tree, place)
    print_row("Unit", COLUMNS.values())
    print_row("-" * 27, ("-" * len(title) for title in COLUMNS.values()))
    total = collections.Counter()
    for unit in options.units:
        counts = run_unit(unit, place, options)
        print_row(unit, (counts[verdict] for verdict in COLUMNS))
        total += counts
    print_row("All", (total[verdict] for verdict in COLUMNS))
    return 1 if total["err"] or not total["ok"] else 0


if __name__ == "__main__":
    sys.exit(main())
