"""Checks the C sources against the table in .ci/layers, and that no two headers define the same
struct. Run it from the root of the tree."""

import pathlib
import re
import sys
from collections.abc import Iterator

ROOTS = ("core", "dataplane", "control", "tests")
CORE_FOLDERS_MAX = 10
INCLUDE = re.compile(r'^ *# *include *(["<])(.*)[">]')
STRUCT = re.compile(r"^(?:extern )?struct (?:[A-Z_]+ )?(\w+) \{")
NOT_IN_CORE = ("rte_", "sys/socket.h", "sys/epoll.h")

Layers = dict[str, list[str]]


def read_layers() -> Layers:
    rows = [line.split() for line in pathlib.Path(".ci/layers").read_text().splitlines()]
    return {row[0]: row for row in rows if row and not row[0].startswith("#")}


def is_within(path: str, name: str) -> bool:
    return path == name or path.startswith(name + "/")


def include_fault(layer: str, allowed: list[str], bracket: str, header: str) -> str | None:
    if bracket == "<":
        if header.split("/")[0] in ROOTS:
            return "the project's own headers go in quotes"
        if is_within(layer, "core") and header.startswith(NOT_IN_CORE):
            return "core/ may not use DPDK or sockets"
    elif "../" in header or not any(is_within(header, name) for name in allowed):
        return f"{layer} may not include {header}; see .ci/layers"
    return None


def faults(layers: Layers) -> Iterator[str]:
    if sum(is_within(name, "core") for name in layers) > CORE_FOLDERS_MAX:
        yield f".ci/layers: error: core/ has more than {CORE_FOLDERS_MAX} layers"
    structs: dict[str, str] = {}
    files = sorted(str(file) for root in ROOTS for file in pathlib.Path(root).rglob("*.[ch]"))
    for path in (path for path in files if "node_modules" not in path):
        layer = max((name for name in layers if is_within(path, name)), key=len, default="")
        if not layer:
            yield f"{path}: error: it is in no layer of .ci/layers"
            continue
        for number, line in enumerate(pathlib.Path(path).read_text().splitlines(), 1):
            fault = None
            if include := INCLUDE.match(line):
                fault = include_fault(layer, layers[layer], include[1], include[2])
            elif path.endswith(".h") and (struct := STRUCT.match(line)):
                if structs.setdefault(struct[1], path) != path:
                    fault = f"{structs[struct[1]]} also defines struct {struct[1]}"
            if fault:
                yield f"{path}:{number}: error: {fault}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(read_layers())) or 0)
