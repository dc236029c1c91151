"""mayflyctl config, log-level, snapshot, replica and shutdown."""

import pytest

from ctl import ask, refusal
from rig import ReplyError, wait_until

pytestmark = pytest.mark.servers("xdp4")


def test_settings_change_together_or_not_at_all(server, client):
    assert ask(server, "config", "set", "timeout", 900, "slowlog-log-slower-than", -1) == [
        {"setting": "slowlog-log-slower-than", "was": "10000", "now": "-1"},
        {"setting": "timeout", "was": "0", "now": "900"}]
    assert "maxmemory" in refusal(server, "config", "set", "timeout", 800, "maxmemory", "lots")
    assert "did you mean 'maxmemory'" in refusal(server, "config", "set", "maxmemroy", 1)
    assert "immutable" in refusal(server, "config", "set", "cores", 0)
    assert client("CONFIG", "GET", "timeout")[1] == b"900"
    assert ask(server, "config", "get", "TIMEOU?") == [
        {"setting": "timeout", "value": "900", "set": "any time"}]
    assert ask(server, "config", "get", "timeout", "--explain")[0]["default"] == "0"


def test_the_operator_needs_no_password_and_sees_none_unasked(start_mayfly):
    server = start_mayfly("kernel")
    done = server.ctl("config", "set", "requirepass", "-", input="hunter2\r\n")
    assert "hunter2" not in done.stdout
    client = server.connect()
    client("AUTH", "hunter2")
    assert "hunter2" not in server.ctl("config", "get").stdout + server.log()
    assert ask(server, "config", "get", "requirepass", "--secrets")[0]["value"] == "hunter2"
    assert "protected" in client.error("CONFIG", "SET", "dbfilename", "other.rdb")
    client("ACL", "SETUSER", "default", "off", "-@all")
    assert ask(server, "config", "set", "dbfilename", "other.rdb")[0]["now"] == "other.rdb"


def test_rewrite_makes_changes_last(start_mayfly, tmp_path):
    file = tmp_path / "mayfly.conf"
    file.write_text("# mine\ntimeout 100\n")
    server = start_mayfly("kernel", file=file)
    assert ask(server, "log-level") == {"log_level": "notice"}
    assert ask(server, "log-level", "verbose") == {"log_level": "verbose"}
    server.ctl("config", "set", "timeout", 200)
    server.ctl("config", "rewrite")
    assert file.read_text().startswith("# mine\ntimeout 200\n")
    assert server.restart().connect()("CONFIG", "GET", "loglevel")[1] == b"verbose"


def test_rewrite_needs_a_file(server):
    assert "config file" in refusal(server, "config", "rewrite")


def test_a_snapshot_is_on_disk_when_save_returns(start_mayfly):
    server = start_mayfly("kernel")
    server.connect()("SET", "first", 1)
    before = ask(server, "snapshot", "status")
    assert (before["saves"], before["unsaved_changes"], before["age_s"]) == (0, 1, None)
    after = ask(server, "snapshot", "save")
    assert (after["saves"], after["unsaved_changes"]) == (1, 0)
    assert after["file"] == str(server.dir / "dump.rdb")
    server.kill()
    assert server.start().connect()("INCR", "first") == 2
    server.ctl("snapshot", "save", "--background")
    wait_until(lambda: ask(server, "snapshot", "status")["saves"] == 1)


def test_a_save_that_fails_is_reported_and_stops_a_shutdown(start_mayfly):
    server = start_mayfly("kernel")
    (server.dir / "dump.rdb").mkdir()
    assert "could not be saved" in refusal(server, "snapshot", "save")
    server.ctl("snapshot", "save", "--background")
    wait_until(lambda: ask(server, "snapshot", "status")["last_background_save"] == "failed")
    assert "Check logs" in refusal(server, "shutdown", "--save")
    server.ctl("shutdown", "--save", "--force")
    server.wait_for_exit()


def test_shutdown_returns_once_the_server_has_saved_and_gone(start_mayfly):
    server = start_mayfly(save="3600 1")
    server.connect()("SET", "k", "v")
    assert ask(server, "shutdown") == {"stopped": True}
    assert server.process.poll() == 0
    server.wait_for_exit()
    assert server.start().connect()("GETDEL", "k") == b"v"
    server.ctl("shutdown", "--nosave", "--now")
    server.wait_for_exit()
    assert server.start().connect()("GET", "k") == b"v"


def test_a_replica_follows_and_is_promoted(start_mayfly):
    primary, replica = start_mayfly("kernel"), start_mayfly("kernel")
    primary.connect()("SET", "k", "v")
    assert "not up after 1 s" in refusal(replica, "replica", "follow", "127.0.0.1", 1, "--wait", 1)
    status = ask(replica, "replica", "follow", "127.0.0.1", primary.port, "--wait", 60)
    assert (status["role"], status["link"]) == ("replica", "up")
    assert status["primary"] == f"127.0.0.1:{primary.port}"
    client = replica.connect()
    assert client("GET", "k") == b"v" and ask(replica, "status")["role"] == "replica"
    with pytest.raises(ReplyError, match="READONLY"):
        client("SET", "k", "w")
    wait_until(lambda: [(row["replica"], row["state"], row["behind_bytes"])
                        for row in ask(primary, "replica", "status")["replicas"]] == [
        (f"127.0.0.1:{replica.port}", "online", 0)])
    assert ask(replica, "replica", "promote")["role"] == "primary"
    assert client("APPEND", "k", "w") == 2
