"""Settings of Redis's that shape the process: daemonize, unixsocket, syslog and rename-command."""

import ctypes
import grp
import os
import signal
import socket
import stat

from rig import Mayfly, wait_until
from rig.network import HERE
from rig.waiting import TIMEOUT_S

PR_SET_CHILD_SUBREAPER = 36


def test_daemonize_returns_once_it_serves_and_reports_a_failure(own):
    server = own(Mayfly("kernel", daemonize="yes", pidfile="pid", logfile="log"))
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    HERE.run(*server.command_line())
    pid = int((server.dir / "pid").read_text())
    try:
        assert server.connect()("PING") == "PONG" and os.getsid(pid) == pid
        second = HERE.run(*server.command_line(), check=False)
        assert second.returncode == 1 and "Address already in use" in second.stderr
    finally:
        os.kill(pid, signal.SIGTERM)
        status = os.waitpid(pid, 0)[1]
        prctl(PR_SET_CHILD_SUBREAPER, 0)
    assert status == 0 and not (server.dir / "pid").exists()
    server.start(supervised="systemd")
    assert int((server.dir / "pid").read_text()) == server.pid


def test_a_unix_socket_serves_even_with_no_port(start_mayfly):
    server = start_mayfly("kernel", port=0, unixsocket="clients", protected_mode="yes")
    path = server.dir / "clients"
    assert HERE.run("redis-cli", "-s", path, "SET", "a", 1).stdout == "OK\n"
    assert stat.S_IMODE(path.stat().st_mode) == 0o700
    server.kill()
    server.start(unixsocketperm=770, unixsocketgroup="nogroup")
    assert HERE.run("redis-cli", "-s", path, "PING").stdout == "PONG\n"
    assert stat.S_IMODE(path.stat().st_mode) == 0o770
    assert path.stat().st_gid == grp.getgrnam("nogroup").gr_gid
    server.stop()
    assert not path.exists()


def test_the_log_reaches_syslog(start_mayfly, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as logger:
        logger.bind(str(tmp_path / "log"))
        logger.settimeout(TIMEOUT_S)
        own_dev = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /dev && exec "$@"',
                   tmp_path]
        server = start_mayfly("kernel", wrapper=own_dev, syslog_enabled="yes", syslog_ident="cache",
                              syslog_facility="local3")
        line = logger.recv(4096).decode()
    assert line.startswith("<157>") and f"cache[{server.pid}]: Mayfly" in line


def test_renamed_commands_are_hidden_from_clients_but_not_from_the_log(start_mayfly, lan, tmp_path):
    file = tmp_path / "mayfly.conf"
    file.write_text('rename-command FLUSHALL ""\nrename-command config Hunter2\n'
                    "rename-command FLUSHDB hunter3\nrename-command MODULE ''\n")
    server = start_mayfly(link=lan(), file=file, appendonly="yes")
    replica = start_mayfly(link=lan(), file=file, replicaof=[server.address, server.port]).connect()
    client = server.connect()
    client("SET", "a", 1)
    wait_until(lambda: replica.info()["master_link_status"] == "up" and replica("DBSIZE") == 1)
    for request in (["FLUSHALL"], ["flushdb"], [""], ["CONFIG", "GET", "port"],
                    ["EVAL", "return redis.call('flushall')", 0]):
        assert "unknown" in client.error(*request).lower()
    assert client("HUNTER2", "GET", "rename-command") == [] and client("DBSIZE") == 1
    assert client("hunter2", "REWRITE") == "OK"
    client.pipeline([["MULTI"], ["hunter3"], ["MSET", "b", 1, "c", 1], ["EXEC"]])
    wait_until(lambda: replica("DBSIZE") == 2, "the replica")
    server.stop()
    assert not any(b"hunter" in part.read_bytes() for part in server.dir.glob("appendonlydir/*"))
    client = server.start().connect()
    wait_until(lambda: client.info()["loading"] == 0, "the load")
    assert sorted(client("KEYS", "*")) == [b"b", b"c"] and "unknown" in client.error("FLUSHALL")


def test_a_keys_name_can_be_kept_from_the_log(own, start_redis):
    redis = start_redis()
    redis.connect().pipeline([("SET", "customer:ann", 1), ("SAVE",)])
    file = redis.dir / "dump.rdb"
    file.write_bytes(file.read_bytes().replace(b"\x00\x0ccustomer", b"\x07\x0ccustomer"))
    server = own(Mayfly("kernel", dir=redis.dir))
    assert "customer:ann" in server.fail_to_start()
    said = server.fail_to_start(hide_user_data_from_log="yes")
    assert "a module's data" in said and "customer:ann" not in said
