"""The admin socket answers whatever the cores and its other clients are doing."""

import json
import socket

import pytest

from ctl import ask, begin, refusal, stick_script
from rig import BUILD, wait_until
from rig.servers import FOUR_CORES

ALWAYS_ANSWERED = ["status", "top -n 1 -i 0.01", "port", "arp", "conn list", "shard list",
                   "config get", "config set timeout 900", "log-level verbose", "rule set k",
                   "snapshot status", "replica status"]


def test_it_answers_under_saturating_load(start_mayfly, spawn):
    server = start_mayfly()
    load = spawn(BUILD / "bench/load", "load", "--host", server.address, "--port", server.port,
                 "--keys", 1000, "--depth", 64, "--seconds", 120)
    wait_until(lambda: ask(server, "status")["cores"][0]["requests"] > 20_000)
    for line in [*ALWAYS_ANSWERED, "keys prefixes", "snapshot save"]:
        assert ask(server, *line.split())
    assert load.poll() is None


def test_it_answers_during_a_stuck_script_and_can_kill_it(start_mayfly, spawn):
    server = start_mayfly(cores=FOUR_CORES)
    server.connect()("SET", "k", "v")
    assert "no long script" in refusal(server, "script", "kill")
    runaway = stick_script(server)
    surveys = [begin(spawn, server, "--json", "keys", "biggest") for _ in range(3)]
    for line in ALWAYS_ANSWERED:
        assert ask(server, *line.split())
    assert all(row["held"] for row in ask(server, "shard", "list"))
    assert "BUSY" in refusal(server, "snapshot", "save")
    assert all(survey.poll() is None for survey in surveys)
    surveys.pop().kill()
    server.ctl("script", "kill")
    assert "killed" in str(runaway.read())
    assert [json.loads(survey.communicate()[0])[0]["key"] for survey in surveys] == ["k", "k"]


def test_a_stuck_function_can_be_killed(start_mayfly):
    server = start_mayfly("kernel", busy_reply_threshold=1)
    runaway = server.connect()
    runaway("FUNCTION", "LOAD",
            "#!lua name=l\nredis.register_function('f', function() while true do end end)")
    runaway.send("FCALL", "f", 0)
    wait_until(lambda: ask(server, "status")["state"] != "serving")
    server.ctl("script", "kill")
    assert "killed" in str(runaway.read())


def test_a_shutdown_kills_a_script_that_has_not_written_and_saves(start_mayfly):
    server = start_mayfly("kernel", save="3600 1")
    server.connect()("SET", "k", "v")
    stick_script(server)
    server.ctl("shutdown")
    server.wait_for_exit()
    assert server.start().connect()("GET", "k") == b"v"


def test_only_nosave_gets_past_a_script_that_has_written(start_mayfly, spawn):
    server = start_mayfly(save="3600 1")
    stick_script(server, "redis.call('set', 'half', 1); while true do end")
    begin(spawn, server, "keys", "prefixes")
    assert "--nosave" in refusal(server, "script", "kill")
    assert "Check logs" in refusal(server, "shutdown")
    server.ctl("shutdown", "--nosave")
    server.wait_for_exit()
    assert not (server.dir / "dump.rdb").exists()


def test_a_frozen_core_shows_as_busy_and_another_takes_the_commands(start_mayfly):
    server = start_mayfly("kernel", cores=FOUR_CORES)
    server.connect().send("DEBUG", "SLEEP", 200)
    wait_until(lambda: ask(server, "top", "-n", 1, "-i", 0.05)["cores"][0]["busy_percent"] == 100)
    assert ask(server, "config", "set", "timeout", 900)[0]["now"] == "900"
    server.kill()


@pytest.mark.servers("xdp4")
def test_a_client_that_never_reads_and_bad_requests_hurt_nobody(server):
    with socket.socket(socket.AF_UNIX) as deaf, socket.socket(socket.AF_UNIX) as rude:
        deaf.connect(str(server.admin_socket))
        deaf.sendall(b'{"request": "shard list"}\n' * 1000)
        rude.connect(str(server.admin_socket))
        requests = [{"request": name} for name in ("run", "top", "capture", "conn kill",
                                                   "keys biggest", "keys hottest", "expiry spread")]
        requests += [{"request": "run", "words": words} for words in (["monitor"], [1], "info")]
        requests += [{"request": "capture", "snap": 100, "program": program} for program in (
            [[5, 0, 0, 2 ** 32 - 1], [6, 0, 0, 0]], [[21, 9, 9, 0], [6, 0, 0, 0]], ["x"])]
        rude.sendall("".join(json.dumps(request) + "\n" for request in requests).encode())
        rude.shutdown(socket.SHUT_WR)
        assert [list(json.loads(line)) for line in rude.makefile()] == [["error"]] * len(requests)
        assert ask(server, "shard", "list")
