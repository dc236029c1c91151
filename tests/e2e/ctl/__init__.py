"""What the tests of mayflyctl share."""

import json
import os
import pty
import select
import subprocess

from rig import BUILD, wait_until

PROGRAM = BUILD / "mayflyctl"
# An escape sequence, invalid UTF-8, a C1 control, a quote and a line end; and how they are shown.
HOSTILE, HOSTILE_SHOWN = b"\x1b[2J\xff\xc2\x9b\"\n", r"\x1b[2J\xff\xc2\x9b\"\n"


def ask(server, *words, **options):
    return json.loads(server.ctl("--json", *words, **options).stdout)


def refusal(server, *words, status=1, **options):
    done = server.ctl(*words, check=False, **options)
    assert done.returncode == status, done.stderr
    return done.stderr


def begin(spawn, server, *words, **options):
    """Starts mayflyctl, and does not wait for it."""
    return spawn(PROGRAM, "--socket", server.admin_socket, *words,
                 **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options})


def stick_script(server, script="while true do end"):
    """Returns the connection of a script that holds every shard and has made the server busy."""
    runaway = server.connect()
    runaway("CONFIG", "SET", "busy-reply-threshold", 1)
    runaway.send("EVAL", f"redis.call('dbsize'); {script}", 0)
    wait_until(lambda: ask(server, "status")["state"] == "busy with a script")
    return runaway


class Terminal:
    """A pseudo-terminal, and all that has been written to it."""

    def __init__(self):
        self.keyboard, self.device = pty.openpty()
        self.shown = b""

    def has_shown(self, text, times=1):
        while select.select([self.keyboard], [], [], 0)[0]:
            self.shown += os.read(self.keyboard, 65536)
        return self.shown.count(text) >= times

    def close(self):
        os.close(self.keyboard)
        os.close(self.device)
