"""`mayflyctl config reload` and `config check`, and SIGHUP."""

import json
import pathlib
import signal
import socket
import ssl

import pytest

from config import complaint_about, setting
from rig import ReplyError, wait_until
from rig.certificates import make_identity
from rig.servers import FOUR_CORES


@pytest.fixture
def mayfly(start_mayfly, tmp_path):
    (tmp_path / "more.conf").write_text("hz 20\n")
    (tmp_path / "mayfly.conf").write_text("timeout 100\nmaxclients 50\ninclude more.conf\n")
    return start_mayfly(file=tmp_path / "mayfly.conf", cores=FOUR_CORES, repl_timeout=33)


def reload(server):
    changes = json.loads(server.ctl("--json", "config", "reload").stdout)["changes"]
    return {each["setting"]: (each["value"], each["outcome"]) for each in changes}


def test_it_applies_what_has_changed_and_names_the_rest(mayfly):
    client = mayfly.connect()
    assert reload(mayfly) == {}
    client("CONFIG", "SET", "slowlog-max-len", 7)
    mayfly.file.with_name("more.conf").write_text("hz 30\nmasterauth 'hunter2 é'\n")
    mayfly.file.write_text("timeout 200\ndatabases 4\nrepl-timeout 44\ninclude more.conf\n"
                           "ttl-rule a:* max-ttl 5\nttl-rule b:* max-ttl 6\nappendonly yes\n")
    lasting = {"databases": ("4", "needs a restart"),
               "slowlog-max-len": ("7", "kept as set at run time")}
    assert reload(mayfly) == {
        "timeout": ("200", "applied"), "hz": ("30", "applied"), "appendonly": ("yes", "applied"),
        "maxclients": ("250000", "applied"), "masterauth": ("(secret)", "applied"),
        "ttl-rule": ("a:* max-ttl 5; b:* max-ttl 6", "applied"), **lasting}
    assert [setting(client, name) for name in ("timeout", "masterauth", "databases",
                                               "repl-timeout")] == ["200", "hunter2 é", "16", "33"]
    client("SET", "b:1", 1)
    assert 0 < client("TTL", "b:1") <= 6
    assert reload(mayfly) == lasting
    assert "needs a restart: databases" in mayfly.log() and "hunter2" not in mayfly.log()


def test_a_bad_file_changes_nothing(mayfly):
    mayfly.file.write_text("timeout 200\ndir /\ncores 3-1\n")
    for verb in ("check", "reload"):
        done = mayfly.ctl("config", verb, check=False)
        assert done.returncode == 1 and "mayfly.conf:3: cores: expected a list" in done.stderr
    client = mayfly.connect()
    assert (setting(client, "timeout"), setting(client, "dir")) == ("100", str(mayfly.dir))


def test_reload_and_rewrite_do_not_undo_each_other(mayfly):
    client = mayfly.connect()
    client("CONFIG", "SET", "timeout", 5)
    client("CONFIG", "REWRITE")
    mayfly.file.write_text("timeout 100\nmaxmemory 64MB # plenty\ndatabases 4\n")
    mayfly.process.send_signal(signal.SIGHUP)
    wait_until(lambda: setting(client, "timeout") == "100", "the reload")
    client("CONFIG", "REWRITE")
    assert mayfly.file.read_text().startswith("timeout 100\nmaxmemory 64MB # plenty\ndatabases 4\n")


def test_without_a_file_there_is_nothing_to_reload(start_mayfly):
    server = start_mayfly("kernel")
    assert "without a config file" in server.ctl("config", "reload", check=False).stderr
    assert json.loads(server.ctl("--json", "config", "check").stdout)["warnings"] == []


@pytest.mark.parametrize("before, after, waiting", [
    ("requirepass p", "user default off", {"requirepass", "user"}),
    ("requirepass p", "aclfile /dev/null", {"requirepass", "aclfile"}),
    ("requirepass p", "dataplane-vlan 7", {"requirepass", "dataplane-vlan"}),
    ("requirepass p\nuser default on >p +@all", "user default on >p +@all", {"requirepass"}),
    ("", "protected-mode no\nuser default off", {"protected-mode", "user"}),
    ("user default off\nuser a on >p", "user default off\nuser a off", {"user"})])
def test_no_guard_goes_before_the_one_that_replaces_it(start_mayfly, tmp_path, before, after,
                                                       waiting):
    file = tmp_path / "mayfly.conf"
    file.write_text(f"protected-mode no\n{before}" if before else "")
    server = start_mayfly(file=file, protected_mode=None)
    file.write_text(f"protected-mode no\n{after}")
    assert {name: outcome for name, (_, outcome) in reload(server).items()} == dict.fromkeys(
        waiting, "needs a restart")
    with pytest.raises((ReplyError, ConnectionError)):
        server.connect()("PING")


def test_a_password_alone_can_be_taken_away(start_mayfly, tmp_path):
    file = tmp_path / "mayfly.conf"
    file.write_text("requirepass p\n")
    server = start_mayfly("kernel", file=file)
    file.write_text("")
    assert reload(server) == {"requirepass": ("(secret)", "applied")}
    assert server.connect()("PING") == "PONG"


def test_passwords_among_the_arguments_are_wiped_and_still_count(start_mayfly, tmp_path):
    (tmp_path / "mayfly.conf").touch()
    server = start_mayfly("kernel", file=tmp_path / "mayfly.conf", requirepass="--hunter2", hz=20,
                          user=["app", "on", ">hunter2"], masterauth="hunter2")
    arguments = pathlib.Path(f"/proc/{server.pid}/cmdline").read_bytes()
    assert b"hunter2" not in arguments and b"--hz\x0020" in arguments
    assert reload(server) == {}
    assert server.connect().pipeline([("AUTH", "--hunter2"), ("AUTH", "app", "hunter2")]) == [
        "OK", "OK"]


def test_certificates_are_checked_and_read_again(start_mayfly, tmp_path):
    def certificate():
        with socket.create_connection(("127.0.0.1", 6390)) as plain:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            with context.wrap_socket(plain) as secured:
                return secured.getpeercert(binary_form=True)

    file, identity = tmp_path / "mayfly.conf", make_identity(tmp_path, "server")
    file.write_text(f"tls-port 6390\ntls-auth-clients no\ntls-cert-file {identity.cert}\n"
                    f"tls-key-file {identity.key}\n")
    server, first = start_mayfly("kernel", file=file), identity.der
    renewed = make_identity(tmp_path, "server").der
    assert certificate() == first != renewed
    assert reload(server) == {} and certificate() == renewed
    identity.key.write_text("damaged")
    assert str(identity.key) in complaint_about(file)
    assert str(identity.key) in server.ctl("config", "reload", check=False).stderr
    assert certificate() == renewed
