"""Passwords stay out of sight, and clients cannot point the server at other files."""

import pytest

from acl.conftest import PASSWORD
from rig import ReplyError, wait_until

pytestmark = pytest.mark.servers("xdp4")

CARRIERS = [
    ("AUTH", PASSWORD), ("AUTH", "app", PASSWORD), ("AUTH", "app", PASSWORD, PASSWORD),
    ("HELLO", 2, "AUTH", "app", PASSWORD), ("HELLO", 2, "AUTH", PASSWORD),
    ("HELLO", 2, "SETNAME", "n", "AUTH", "app", PASSWORD), ("HELLO", PASSWORD),
    ("HELLO", 2, "AUTH", "app", "two", PASSWORD),
    ("MIGRATE", "127.0.0.1", 1, "absent", 0, 10, "AUTH", PASSWORD),
    ("MIGRATE", "127.0.0.1", 1, "", 0, 10, "AUTH2", "app", PASSWORD, "KEYS", "absent"),
    *(("ACL", "SETUSER", "other", rule) for rule in [
        f">{PASSWORD}", f"<{PASSWORD}", f"<{PASSWORD}", f"#{PASSWORD}", f"!{PASSWORD}",
        f"(+get >{PASSWORD})", f"(>{PASSWORD}", f"on >{PASSWORD}"]),
    ("ACL", "SETUSER", f">{PASSWORD} x"), ("ACL", "GETUSER", "other"), ("ACL", "LIST"),
    ("ACL", "DRYRUN", "other", "AUTH", PASSWORD), ("ACL", "SETUSR", "other", f">{PASSWORD}"),
    *(("CONFIG", "SET", name, PASSWORD, *rest)
      for name in ["requirepass", "masterauth", "tls-key-file-pass"]
      for rest in [(), ("timeout", "never")]),
]


def test_no_password_is_shown(server, admin):
    admin("CONFIG", "SET", "slowlog-log-slower-than", 0, "slowlog-max-len", 1000,
          "loglevel", "debug")
    monitor = server.connect()
    monitor("MONITOR")
    replies = []
    for words in CARRIERS:
        replies += admin.pipeline([words, ("MULTI",), words, ("EXEC",)])
        # A script's own arguments are data like any other, so this one spells them backwards.
        replies += admin.pipeline([(
            "EVAL", "local w = {} for i, a in ipairs(ARGV) do w[i] = a:reverse() end "
            "return redis.call(unpack(w))", 0, *(str(word)[::-1] for word in words))])
    admin("ECHO", "the end")
    lines = list(iter(lambda: (line := monitor.read()).count("the end") == 0 and line, False))
    slow, denied = admin("SLOWLOG", "GET", -1), admin("ACL", "LOG", 100)
    admin("CONFIG", "SET", "requirepass", "")
    assert "(redacted)" in str(lines) and "(redacted)" in str(slow) and denied
    for shown in [replies, lines, slow, denied, admin("INFO", "everything"), server.log()]:
        assert PASSWORD not in repr(shown)


def test_a_peer_that_echoes_the_password_does_not_put_it_in_the_log(start_mayfly, start_redis):
    peer = start_redis(rename_command=["AUTH", ""])
    assert PASSWORD in peer.connect().error("AUTH", PASSWORD)
    replica = start_mayfly("kernel", masterauth=PASSWORD)
    client = replica.connect()
    client("SET", "k", 1)
    assert PASSWORD not in client.error("MIGRATE", peer.address, peer.port, "k", 0, 60000,
                                        "AUTH", PASSWORD)
    client("REPLICAOF", peer.address, peer.port)
    wait_until(lambda: "unknown command" in replica.log(), "the refusal")
    assert PASSWORD not in replica.log()


def test_a_failed_config_set_leaves_the_default_users_password(server, admin):
    admin("ACL", "SETUSER", "default", f">{PASSWORD}")
    admin.error("CONFIG", "SET", "requirepass", "other", "timeout", "never")
    assert server.connect().pipeline([("PING",), ("AUTH", PASSWORD)]) == [
        ReplyError("NOAUTH Authentication required."), "OK"]


def test_clients_cannot_change_paths_or_the_dataplane(client):
    before = client("CONFIG", "GET", "*")
    names = [name.decode() for name in before[::2] if name.startswith(b"dataplane-")]
    assert "dataplane-device" in names
    values = dict(zip(before[::2], before[1::2]))
    for name in [*names, "dir", "dbfilename", "aclfile", "appendfilename", "appenddirname",
                 "logfile", "pidfile", "admin-socket", "cores", "enable-protected-configs",
                 "enable-debug-command"]:
        assert "can't set" in client.error("CONFIG", "SET", name, values[name.encode()]), name
    client.error("CONFIG", "SET", "user", "x on nopass")
    assert client("CONFIG", "GET", "*") == before and client("ACL", "USERS") == [b"default"]
