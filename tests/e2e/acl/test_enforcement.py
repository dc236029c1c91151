"""What users may do: at the top level, in transactions and scripts, and while they wait."""

import threading

import pytest

from acl.conftest import PASSWORD
from rig import ReplyError, in_parallel, wait_until

pytestmark = pytest.mark.servers("xdp4")

NO_KEY = "NOPERM No permissions to access a key"
NO_CHANNEL = "NOPERM No permissions to access a channel"
WRONGPASS = "WRONGPASS invalid username-password pair or user is disabled."
CONNECTIONS = 12  # enough to land on several cores


def denials(admin):
    entries = (dict(zip(entry[::2], entry[1::2])) for entry in admin("ACL", "LOG"))
    return [(*(entry[field].decode() for field in (b"username", b"context", b"reason", b"object")),
             entry[b"count"]) for entry in entries]


def test_commands_keys_and_channels_are_checked_counted_and_logged(admin, log_in):
    app = log_in("app", "+@string +publish -append ~own:* %R~shared:* &news.*")
    assert app("SET", "own:1", "v") == "OK" and app("MGET", "own:1", "shared:1") == [b"v", None]
    assert app("PUBLISH", "news.local", "m") == 0
    assert app.error("APPEND", "own:1", "v") == (
        "NOPERM User app has no permissions to run the 'append' command")
    assert app.error("MSET", "own:1", "w", "shared:1", "w") == NO_KEY
    assert app.error("SET", "shared:1", "w") == NO_KEY
    assert app.error("PUBLISH", "sport", "m") == NO_CHANNEL
    assert app.error("AUTH", "admin!", "x") == WRONGPASS
    assert admin("MGET", "own:1", "shared:1") == [b"v", None]
    assert denials(admin) == [
        ("admin!", "toplevel", "auth", "AUTH", 1), ("app", "toplevel", "channel", "sport", 1),
        ("app", "toplevel", "key", "shared:1", 2), ("app", "toplevel", "command", "append", 1)]
    info = admin.info("stats")
    assert [info[f"acl_access_denied_{kind}"] for kind in ("auth", "cmd", "key", "channel")] == [
        1, 1, 2, 1]
    admin("CONFIG", "SET", "acllog-max-len", 1)
    assert len(denials(admin)) == 4  # as in Redis, the next entry trims the log
    admin.error("AUTH", "nobody", "wrong")
    assert len(denials(admin)) == 1


def test_a_change_holds_on_every_core_from_its_reply_on(server, admin, log_in):
    for name, connect in [("app", lambda: log_in("app", "+@all ~*")), ("default", server.connect)]:
        clients = [connect() for _ in range(CONNECTIONS)]
        for _ in range(5):
            admin("ACL", "SETUSER", name, "resetkeys")
            assert {client.error("GET", "k") for client in clients} == {NO_KEY}
            admin("ACL", "SETUSER", name, "allkeys")
            assert {client("GET", "k") for client in clients} == {None}


def test_nobody_sees_half_a_change(server, admin, log_in):
    clients = [log_in("app", "+@all ~a ~b") for _ in range(4)]
    done = threading.Event()

    def change():
        try:
            for i in range(100):
                admin("ACL", "SETUSER", "app", "reset", "on", f">{PASSWORD}", "+@all", "~*", "&*",
                      "resetkeys", "~a", f"~other{i}", "~b", "resetchannels")
        finally:
            done.set()

    def use(client):
        while not done.is_set():
            replies = client.pipeline([("AUTH", "app", PASSWORD), ("MGET", "a", "b"), ("GET", "c")]
                                      * 20)
            assert replies == ["OK", [None, None], ReplyError(NO_KEY)] * 20

    in_parallel(lambda client: use(client) if client else change(), [None, *clients])


def test_a_transaction_is_checked_when_queued_and_when_run(admin, log_in):
    app = log_in("app", "+@all ~a ~b")
    replies = app.pipeline([("MULTI",), ("SET", "a", 1), ("SET", "c", 1), ("EXEC",)])
    assert replies[2] == ReplyError(NO_KEY) and str(replies[3]).startswith("EXECABORT")
    app.pipeline([("MULTI",), ("SET", "a", 2), ("SET", "b", 2)])
    admin("ACL", "SETUSER", "app", "resetkeys", "~b")
    refused, allowed = app("EXEC")
    assert str(refused).endswith("no permission to touch the specified keys") and allowed == "OK"
    assert admin("MGET", "a", "b") == [None, b"2"]
    assert denials(admin) == [("app", "multi", "key", "a", 1), ("app", "multi", "key", "c", 1)]


def test_scripts_and_functions_have_their_callers_rights(admin, log_in):
    app = log_in("app", "+@scripting +get +set ~a")
    admin("FUNCTION", "LOAD", "#!lua name=l\nredis.register_function('peek', "
          "function(_, args) return redis.call('get', args[1]) end)")
    assert app("EVAL", "return redis.call('set', 'a', 1)", 0) == "OK"
    assert app("FCALL", "peek", 0, "a") == b"1"
    for words in [("EVAL", "return redis.call('set', 'b', 1)", 0), ("FCALL", "peek", 0, "b"),
                  ("EVAL", "redis.call('set', 'a', 1) return redis.call('set', 'b', 1)", 0)]:
        assert app.error(*words).startswith(
            "ERR ACL failure in script: No permissions to access a key")
    assert denials(admin) == [("app", "lua", "key", "b", 3)]
    assert app.error("EVAL", "return 1", 1, "b") == NO_KEY
    assert app("EVAL", "return {redis.acl_check_cmd('get', 'a'), redis.acl_check_cmd('del', 'a')}",
               0) == [1, None]


def test_a_script_whose_write_was_denied_can_be_killed(admin, log_in):
    app = log_in("app", "+eval")
    admin("CONFIG", "SET", "busy-reply-threshold", 10)
    app.send("EVAL", "redis.pcall('set', 'a', 1) while true do end", 0)
    wait_until(lambda: admin.pipeline([("SCRIPT", "KILL")]) == ["OK"], "the script to be killed")
    assert "killed" in str(app.read())


def test_sort_reads_other_keys_only_for_who_may_read_all(admin, log_in):
    admin.pipeline([("RPUSH", "list", 1), ("SET", "secret1", "s")])
    app = log_in("app", "+@all ~list")
    denied = "ERR GET option of SORT denied due to insufficient ACL permissions."
    assert app.error("SORT_RO", "list", "GET", "secret*") == denied
    assert app.pipeline([("MULTI",), ("SORT", "list", "GET", "secret*"), ("EXEC",)])[2] == [
        ReplyError(denied)]
    assert denied in app.error("EVAL", "return redis.call('sort', 'list', 'get', 'secret*')", 0)
    assert log_in("app", "%R~*")("SORT", "list", "GET", "secret*") == [b"s"]


def test_a_blocked_client_is_checked_when_it_wakes(admin, log_in):
    first, second = log_in("first", "+@all ~*"), log_in("second", "+@all ~*")
    for count, client in enumerate([first, second], 1):
        client.send("BLPOP", "queue", 0)
        wait_until(lambda: admin.info()["blocked_clients"] == count, "it to block")
    admin("ACL", "SETUSER", "first", "resetkeys")
    admin("RPUSH", "queue", "job")
    assert first.read() == ReplyError(NO_KEY) and second.read() == [b"queue", b"job"]
    assert first("PING") == "PONG" and admin.info()["blocked_clients"] == 0


def test_leases_need_the_right_to_write_and_a_waiting_fetch_is_checked_again(admin, log_in):
    token = admin("FETCH", "k")[2]
    reader, writer = log_in("reader", "+@all %R~*"), log_in("writer", "+@write %W~*")
    for words in [("FETCH", "k"), ("FILL", "k", token, "v", "EX", 9), ("RELEASE", "k", token),
                  ("SOFTEXPIRE", "k", 1)]:
        assert reader.error(*words) == NO_KEY
    assert writer.error("FETCH", "k") == NO_KEY
    app = log_in("app", "+@string ~k")
    app.send("FETCH", "k", "WAIT", 60000)
    wait_until(lambda: admin.info("stampede")["lease_waiters"] == 1, "it to wait")
    admin("ACL", "SETUSER", "app", "resetkeys")
    assert writer("FILL", "k", token, "v", "EX", 9) == 1
    assert app.read() == ReplyError(NO_KEY)


@pytest.mark.parametrize("name", ["app", "default"])
@pytest.mark.parametrize("command", ["SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE"])
def test_subscribers_who_lose_a_channel_are_closed(server, admin, log_in, name, command):
    losers, keepers = ([log_in(name, "+@all &*") if name == "app" else server.connect()
                        for _ in range(CONNECTIONS // 2)] for _ in range(2))
    for client in losers + keepers:
        client(command, "lost" if client in losers else "kept")
    admin("ACL", "SETUSER", name, "resetchannels", "(&kept)")
    publish = "SPUBLISH" if command == "SSUBSCRIBE" else "PUBLISH"
    admin(publish, "lost", "secret")
    assert admin(publish, "kept", "m") == len(keepers)
    assert {client.read_to_end() for client in losers} == {b""}
    assert {client.read()[-1] for client in keepers} == {b"m"}


def test_deleting_a_user_closes_its_clients_for_good(admin, log_in):
    clients = [log_in("app", "+@all ~*") for _ in range(CONNECTIONS)]
    other = log_in("other", "+ping")
    clients[1].send("BLPOP", "queue", 0)
    wait_until(lambda: admin.info()["blocked_clients"] == 1, "it to block")
    assert clients[0].pipeline([("MULTI",), ("ACL", "DELUSER", "app", "nobody"),
                                ("EXEC",)])[2] == [1]
    admin("ACL", "SETUSER", "app", "on", "nopass", "+@all", "~*")
    assert {client.read_to_end() for client in clients} == {b""}
    assert other("PING") == "PONG"


def test_connections_know_their_user(server, admin, log_in):
    app = log_in("app", "+acl|whoami +client|info")
    assert app("ACL", "WHOAMI") == b"app" and b" user=app " in app("CLIENT", "INFO")
    assert app.error("AUTH", "admin ", "") == WRONGPASS and app("ACL", "WHOAMI") == b"app"
    assert app.pipeline([("RESET",), ("ACL", "WHOAMI"), ("DBSIZE",)]) == ["RESET", b"default", 0]
    app("AUTH", "app", PASSWORD)
    admin("ACL", "SETUSER", "app", "off")
    assert server.connect().error("AUTH", "app", PASSWORD) == WRONGPASS
    assert admin.error("CLIENT", "KILL", "USER", "nobody") == "ERR No such user 'nobody'"
    assert admin("CLIENT", "KILL", "USER", "app") == 1 and app.read_to_end() == b""
    admin("ACL", "SETUSER", "default", "off")
    assert server.connect().error("PING").startswith("NOAUTH")


def test_a_bad_rule_or_too_many_change_nothing(admin):
    admin("ACL", "SETUSER", "app", "on", "+get", "~a")
    before = admin("ACL", "LIST")
    for rules, fault in [(["+nosuch"], "Unknown command"), (["~a b"], "Syntax error"),
                         (["+select|0\nuser x on"], "Syntax error"), (["%~a"], "Syntax error"),
                         (["(~a) +get)"], "Syntax error"), (["~" + "k" * 4096], "4096 bytes"),
                         ([f"~{i}" for i in range(10000)], "at most 10000")]:
        assert fault in admin.error("ACL", "SETUSER", "app", "+@all", "&*", *rules)
    assert admin("ACL", "LIST") == before


def test_a_replica_logs_in_as_a_user_and_applies_everything(start_mayfly):
    primary = start_mayfly("kernel", requirepass="other")
    source = primary.connect()
    source("AUTH", "other")
    source("ACL", "SETUSER", "copier", "on", f">{PASSWORD}", "+psync", "+replconf", "+ping")
    replica = start_mayfly("kernel", masteruser="copier", masterauth=PASSWORD,
                           replicaof=[primary.address, primary.port]).connect()
    replica("ACL", "SETUSER", "default", "-@all", "+get")
    wait_until(lambda: source("WAIT", 1, 100) == 1, "the replica to join")
    source.pipeline([("MULTI",), ("SET", "k", 1), ("INCR", "k"), ("EXEC",)])
    wait_until(lambda: replica("GET", "k") == b"2", "the write to arrive")
