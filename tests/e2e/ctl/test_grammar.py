"""What mayflyctl derives from its grammar: help, errors, completion and the man page."""

import os
import pathlib
import re

import pytest

from ctl import PROGRAM
from rig.network import HERE

pytestmark = pytest.mark.servers("xdp4")


def run(*words, **options):
    return HERE.run(PROGRAM, *words, **options)


def commands():
    listing = run("--help").stdout.split("Commands")[1].split("\n\n")[0]
    return re.findall(r"^  (\S+(?: \S+)?)  ", listing, re.MULTILINE)


def test_every_command_has_help_and_is_in_the_man_page():
    manual = run("manual").stdout.replace("\\-", "-")
    assert {"status", "conn list", "log-level"} <= set(commands())
    for command in commands():
        text = run(*command.split(), "--help").stdout
        assert text.startswith(f"Usage: mayflyctl {command}")
        assert max(map(len, text.splitlines())) <= 80
        assert f"\\&{command}" in manual
        assert all(option in manual for option in re.findall(r"--[a-z-]+", text))


def test_a_noun_lists_its_commands():
    listed = run("help", "keys").stdout
    assert "keys biggest" in listed and "conn list" not in listed
    alone = run("keys", check=False)
    assert (alone.returncode, alone.stdout, alone.stderr) == (2, "", listed)


def test_the_operations_guide_shows_only_commands_that_exist():
    guide = (pathlib.Path(__file__).parents[3] / "docs/operations.md").read_text()
    shown, known = re.findall(r"\$ mayflyctl (?:--json )?(.*)", guide), commands()
    assert shown and all(line.startswith(tuple(known)) for line in shown)


@pytest.mark.parametrize("line, complaint", [
    ("stauts", "did you mean 'status'?"),
    ("conn lsit", "no command 'conn lsit'; did you mean 'list'?"),
    ("port rest", "did you mean 'reset'?"),
    ("top --cuont 1", "did you mean '--count'?"),
    ("top --count", "--count takes N"),
    ("top -n 0", "--count takes a whole number from 1 to"),
    ("top -i nan", "--interval takes"),
    ("conn list --sort rt", "did you mean 'rtt'?"),
    ("conn kill", "ADDRESS[:PORT] is missing"),
    ("status now", "one argument too many"),
    ("status --json=1", "--json takes no value"),
    ("shutdown --save --nosave", "exclude each other"),
    ("config set maxmemory", "each name takes one value"),
    ("capture x tcp prot 1", "the filter is wrong"),
    ("rule match \udcff", "not UTF-8"),
    ("\x1b[2J", r"no command '\x1b[2J'"),
])
def test_a_wrong_command_line_is_explained_without_a_server(line, complaint):
    done = run("--socket", "/nonexistent", *line.split(), check=False)
    assert (done.returncode, done.stdout) == (2, "") and complaint in done.stderr


def test_bash_completes_words_options_values_and_settings(server):
    def offers(line):
        script = ('source <("$0" completion bash); COMP_LINE=$1; COMP_POINT=${#1}; '
                  '_mayflyctl "$0"; echo "${COMPREPLY[@]}"')
        return HERE.run("bash", "-c", script, PROGRAM, f"mayflyctl {line}").stdout.split()

    assert offers("sh") == ["shard", "shutdown"]
    assert offers("--json conn ") == ["list", "kill"]
    assert offers("conn list --so") == ["--socket", "--sort"]
    assert offers("conn list --sort r") == ["rtt", "retransmits"]
    assert offers("log-level w") == ["warning"]
    assert offers(f"-s {server.admin_socket} config set maxmemory-p") == ["maxmemory-policy"]


def test_the_socket_is_found_in_the_environment_or_the_directory(server, tmp_path):
    plain = {name: value for name, value in os.environ.items() if name != "MAYFLY_SOCKET"}
    named = {**plain, "MAYFLY_SOCKET": str(server.admin_socket)}
    assert str(server.pid) in run("status", cwd=tmp_path, env=named).stdout
    assert str(server.pid) in run("status", cwd=server.dir, env=plain).stdout


def test_neither_a_planted_socket_nor_an_empty_path_is_tried(server, tmp_path):
    planted = tmp_path / "mayfly.sock"
    planted.symlink_to(server.admin_socket)
    os.chown(planted, 65534, 65534, follow_symlinks=False)
    done = HERE.run(PROGRAM, "status", cwd=tmp_path, env={}, check=False)
    assert done.returncode == 3 and "another user's" in done.stderr
    assert str(server.pid) in run("status", "--socket", planted).stdout
    assert "No such file" in HERE.run(PROGRAM, "status", "--socket", "", check=False).stderr


def test_output_that_cannot_be_written_is_a_failure(server):
    done = HERE.run("sh", "-c", '"$0" -s "$1" status >/dev/full', PROGRAM, server.admin_socket,
                    check=False)
    assert done.returncode == 1 and "No space left" in done.stderr
