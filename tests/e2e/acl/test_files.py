"""Users in an ACL file and in the config file."""

import pytest

from acl.conftest import PASSWORD
from config import complaint_about
from rig import Mayfly, wait_until
from rig.servers import FOUR_CORES

USERS = f"user default on nopass ~* &* +@all\nuser app on >{PASSWORD} ~a (+get %R~b) +set\n"
AWKWARD_RULES = ["on", '>two "words"', '~quote"\\', "%W~(paren)", "&it's", b"~\xff", "+select|0",
                 "-xadd", "+cluster|slots", "(~a'b +get)"]


@pytest.fixture
def acl_file(tmp_path):
    path = tmp_path / "users.acl"
    path.write_text(USERS)
    return path


def test_a_file_as_people_save_it_gives_the_same_users(start_mayfly, acl_file):
    client = start_mayfly("kernel", aclfile=acl_file).connect()
    expected = client("ACL", "LIST")
    assert len(expected) == 2
    for text in ["\ufeff" + USERS.replace("\n", "\r\n"), USERS.rstrip(), USERS.replace("\n", "\r"),
                 "# Users\n\n  #more\n" + USERS.replace("\n", "  # a remark\n \n"),
                 USERS.replace(" ", " \t").replace("user", "  USER")]:
        client("ACL", "DELUSER", "app")
        acl_file.write_bytes(text.encode())
        assert client("ACL", "LOAD") == "OK" and client("ACL", "LIST") == expected


def test_a_fault_names_the_line_and_changes_nothing(own, start_mayfly, acl_file):
    server = start_mayfly("kernel", aclfile=acl_file)
    client = server.connect()
    client("ACL", "SETUSER", "unsaved")
    before = client("ACL", "LIST")
    for line, cause in [("user x on +nosuch", "rule 2: Unknown command"),
                        (f"user x >two {PASSWORD}", "rule 2: Syntax error"),
                        (f"user x <{PASSWORD}", "rule 1: The password you"),
                        ("user x (+get", "rule 1: Unmatched"), ("user", "a line must start"),
                        (f"x on >{PASSWORD}", "a line must start"),
                        ("user app", "Duplicate user 'app'"), ("u\0s\0", "this is not plain text")]:
        acl_file.write_text(f"{USERS}\r\n{line}\n")
        error = client.error("ACL", "LOAD")
        assert f"{acl_file}:4: {cause}" in error and PASSWORD not in error
    assert f"{acl_file}:4: " in own(Mayfly("kernel", aclfile=acl_file)).fail_to_start()
    acl_file.unlink()
    assert "No such file" in client.error("ACL", "LOAD")
    assert "No such file" in own(Mayfly("kernel", aclfile=acl_file)).fail_to_start()
    assert client("ACL", "LIST") == before and PASSWORD not in server.log()


def test_save_is_private_whole_and_read_by_redis(start_mayfly, start_redis, acl_file):
    link = acl_file.with_name("link.acl")
    link.symlink_to(acl_file)
    server = start_mayfly("kernel", aclfile=link)
    client = server.connect()
    client("ACL", "SETUSER", "awkward", *AWKWARD_RULES)
    obstacle = acl_file.with_name("temp-users.acl")
    obstacle.mkdir()
    assert "temp-users.acl" in client.error("ACL", "SAVE") and acl_file.read_text() == USERS
    obstacle.rmdir()
    assert client("ACL", "SAVE") == "OK"
    assert link.is_symlink() and acl_file.stat().st_mode & 0o777 == 0o600
    assert PASSWORD.encode() not in acl_file.read_bytes()
    users = client("ACL", "LIST")
    assert server.restart().connect()("ACL", "LIST") == users
    assert start_redis(aclfile=acl_file).connect()("AUTH", "awkward", 'two "words"') == "OK"


def test_load_closes_only_the_clients_that_lose_their_user_or_channel(start_mayfly, acl_file):
    acl_file.write_text(USERS + "user gone on nopass +acl\nuser kept on nopass &* +@all\n")
    server = start_mayfly(cores=FOUR_CORES, aclfile=acl_file)
    admin, subscriber, gone, kept, *apps = (server.connect() for _ in range(10))
    subscriber("SUBSCRIBE", "news")
    gone("AUTH", "gone", "")
    kept.pipeline([("AUTH", "kept", ""), ("SUBSCRIBE", "news")])
    for app in apps:
        app("AUTH", "app", PASSWORD)
    acl_file.write_text(USERS.replace("&*", "&other").replace("+set", "+ping") +
                        "user kept on nopass &* +@all\n")
    assert gone("ACL", "LOAD") == "OK"
    assert {client.read_to_end() for client in [subscriber, gone]} == {b""}
    assert admin.error("PUBLISH", "news", "m").startswith("NOPERM")
    assert kept("PING") == [b"pong", b""]
    assert all(app("PING") == "PONG" and "NOPERM" in app.error("SET", "a", 1) for app in apps)


def test_load_keeps_a_replicas_link(start_mayfly, acl_file):
    acl_file.write_text(USERS + "user replica on >secret +psync +replconf +ping\n")
    primary = start_mayfly("kernel", aclfile=acl_file)
    replica = start_mayfly("kernel", replicaof=[primary.address, primary.port],
                           masteruser="replica", masterauth="secret").connect()
    wait_until(lambda: replica.info()["master_link_status"] == "up")
    client = primary.connect()
    client.pipeline([("ACL", "LOAD"), ("SET", "a", 1)])
    wait_until(lambda: replica("GET", "a") == b"1")
    stats = client.info("stats")
    assert (stats["sync_full"], stats["sync_partial_ok"]) == (1, 0)


def test_rules_of_newer_servers_are_read(start_mayfly, acl_file):
    acl_file.write_text(
        "user default on nopass sanitize-payload ~* &* alldbs +@all -hotkeys -commandlog|get "
        "-@array -@json -FT.SEARCH +client|capa (~a resetchannels alldbs -@all +get)\n")
    client = start_mayfly("kernel", aclfile=acl_file).connect()
    assert client("SELECT", 5) == "OK" and b"-hotkeys" in client("ACL", "LIST")[0]
    assert "Unknown command" in client.error("ACL", "SETUSER", "default", "-flushal")


def test_a_user_is_confined_to_its_databases(start_mayfly, acl_file):
    acl_file.write_text("user app on nopass ~* &* db=1,2 +@all (~* db=3 +select +get)\n"
                        "user none on nopass ~* resetdbs +@all\n")
    server = start_mayfly("kernel", aclfile=acl_file)
    admin, app = server.connect(), server.connect()
    users = admin("ACL", "LIST")
    assert admin.pipeline([("ACL", "SAVE"), ("ACL", "LOAD"), ("ACL", "LIST")])[2] == users
    assert b"db=1,2" in admin("ACL", "GETUSER", "app") and b" resetdbs " in users[2]
    assert b"database" in admin("ACL", "DRYRUN", "none", "GET", "a")
    for rule in ("db=", "db=1,", "db=a", "db=-1"):
        assert rule in admin.error("ACL", "SETUSER", "app", rule)

    def is_denied(*request):
        return app.error(*request) == "NOPERM No permissions to access database"

    assert app.pipeline([("AUTH", "app", ""), ("PING",)]) == ["OK", "PONG"]
    assert all(is_denied(*request.split()) for request in [
        "GET a", "DBSIZE", "FLUSHDB", "KEYS *", "WATCH a", "EVAL x 0", "SELECT 0", "MOVE a 1"])
    assert app.pipeline([("MULTI",), ("SELECT", 1), ("SET", "a", 1), ("EXEC",)])[3] == ["OK", "OK"]
    assert all(is_denied(*request.split()) for request in [
        "FLUSHALL", "MOVE a 0", "COPY a b REPLACE DB 0", "SWAPDB 1 0"])
    assert "database" in app.error("EVAL", "return redis.call('select', 0)", 0)
    assert app.pipeline([("COPY", "a", "b", "DB", 2), ("SWAPDB", 1, 2)]) == [1, "OK"]
    assert app.pipeline([("SELECT", 3), ("GET", "a")]) == ["OK", None]
    app.pipeline([("MULTI",), ("SET", "a", 1)])
    assert "NOPERM" in str(app("EXEC")[0])
    assert admin.pipeline([("SELECT", 3), ("DBSIZE",)]) == ["OK", 0]


@pytest.mark.parametrize("text", ["", USERS])
def test_a_file_does_not_void_requirepass(start_mayfly, acl_file, text):
    acl_file.write_text(text)
    server = start_mayfly("kernel", aclfile=acl_file, requirepass="required")
    for _ in range(2):
        client = server.connect()
        assert client.error("PING").startswith("NOAUTH")
        assert client.pipeline([("AUTH", "required"), ("ACL", "LOAD")]) == ["OK", "OK"]


def test_protected_mode_follows_the_default_user(start_mayfly):
    server = start_mayfly(protected_mode=None)
    local = server.connect(local=True)
    local("ACL", "SETUSER", "app", "on", f">{PASSWORD}")
    assert server.connect().read_to_end().startswith(b"-DENIED ")
    local("ACL", "SETUSER", "default", "off")
    assert server.connect()("AUTH", "app", PASSWORD) == "OK"


@pytest.mark.parametrize("includes", [False, True])
def test_users_in_the_config_file_are_rewritten(start_mayfly, tmp_path, includes):
    file, more = tmp_path / "mayfly.conf", tmp_path / "more.conf"
    more.write_text("user old on nopass\n")
    file.write_text((f"include {more}\n" if includes else more.read_text()) +
                    'user app on ">two words" ~a ( +get ~b )\nacl-pubsub-default allchannels\n')
    server = start_mayfly("kernel", file=file)
    client = server.connect()
    assert server.connect()("AUTH", "app", "two words") == "OK"
    assert b"&*" in client("ACL", "GETUSER", "app") and client("CONFIG", "GET", "user") == []
    client("ACL", "SETUSER", "awkward", "resetchannels", *AWKWARD_RULES)
    client("ACL", "DELUSER", "old")
    client("CONFIG", "SET", "requirepass", "first")
    users = client("ACL", "LIST")
    client("CONFIG", "REWRITE")
    client = server.restart().connect()
    assert client.pipeline([("AUTH", "first"), ("ACL", "LIST")]) == ["OK", users]
    file.write_text(file.read_text().replace("first", "second"))
    assert server.restart().connect()("AUTH", "second") == "OK"


def test_faults_in_user_lines_stop_the_start(own, tmp_path, acl_file):
    file = tmp_path / "mayfly.conf"
    for line, said in [(f"user b >two {PASSWORD}", f"{file}:2: "), ("user a", "Duplicate user"),
                       (f"aclfile {acl_file}", "both aclfile and user")]:
        file.write_text(f"user a on\n{line}\n")
        output = own(Mayfly("kernel", file=file)).fail_to_start()
        assert said in output and PASSWORD not in output


def test_a_rewrite_keeps_neither_the_last_deleted_user_nor_an_old_password(start_mayfly, tmp_path):
    file = tmp_path / "mayfly.conf"
    file.write_text("requirepass old\nuser default on >old ~* &* +@all\nuser gone on >p\n")
    server = start_mayfly("kernel", file=file)
    assert server.connect().pipeline([
        ("AUTH", "old"), ("ACL", "DELUSER", "gone"), ("CONFIG", "SET", "requirepass", "new"),
        ("CONFIG", "REWRITE")]) == ["OK", 1, "OK", "OK"]
    assert server.restart().connect().pipeline([("AUTH", "new"), ("ACL", "USERS")]) == [
        "OK", [b"default"]]


def test_a_rewrite_closes_the_file_to_others_once_it_gets_a_password(start_mayfly, tmp_path):
    file = tmp_path / "mayfly.conf"
    file.touch()
    file.chmod(0o644)
    client = start_mayfly("kernel", file=file).connect()
    for name, mode in [("timeout", 0o644), ("masterauth", 0o640)]:
        assert client.pipeline([("CONFIG", "SET", name, 7), ("CONFIG", "REWRITE")]) == ["OK", "OK"]
        assert file.stat().st_mode & 0o777 == mode
    before = file.read_bytes()
    client.pipeline(("ACL", "SETUSER", n, "~" + "k" * 4000) for n in range(1100))
    assert "4 MiB at most" in client.error("CONFIG", "REWRITE") and file.read_bytes() == before


def test_a_check_reads_the_users_as_a_start_would(acl_file):
    assert "both aclfile and user" in complaint_about("--aclfile", acl_file, "--user", "a", "on")
    acl_file.write_text(f"{USERS}user x +nosuch\n")
    assert f"{acl_file}:3: " in complaint_about("--aclfile", acl_file)


def test_the_fullest_user_reads_back_and_endless_rules_are_refused(start_mayfly, acl_file):
    client = start_mayfly("kernel", aclfile=acl_file).connect()
    client("ACL", "SETUSER", "full", *["(allkeys)"] * 10000)
    assert client.pipeline([("ACL", "SAVE"), ("ACL", "LOAD")]) == ["OK", "OK"]
    for rules in [["~a"] * 40001, ["(" + "~a " * 40000 + ")"]]:
        assert "at most 40000 rules" in client.error("ACL", "SETUSER", "app", *rules)
