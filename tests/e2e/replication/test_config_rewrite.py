"""CONFIG REWRITE."""

import stat

from rig import Mayfly

PASSWORD = "two \"words\"\nreplicaof \\ 'é'"


def test_it_keeps_the_rest_of_the_file_and_a_restart_reads_it_back(own, tmp_path):
    (tmp_path / "more.conf").write_text("timeout 7\nsave 900 1\nmasteruser included\n")
    file = tmp_path / "mayfly.conf"
    head = f"\ufeff# Mine.\r\ninclude {tmp_path}/more.conf\r\n\r\n  # maxclients 1\r\n"
    file.write_bytes(f"{head}MAXCLIENTS 5\r\nrepl-backlog-size   2mb\r\nmaxclients 6\r\n"
                     "slave-priority 3\r\n# The end".encode())
    file.chmod(0o640)
    server = own(Mayfly("kernel", file=file, save=None, repl_timeout=33)).start()
    client = server.connect()
    client("CONFIG", "SET", "maxclients", 77, "timeout", 0, "save", "60 5 10 50", "masterauth",
           PASSWORD, "replica-priority", 100)
    client("REPLICAOF", "127.0.0.1", 1)
    assert client("CONFIG", "REWRITE") == "OK"
    text = file.read_bytes().decode()
    assert text.startswith(f"{head}repl-backlog-size   2mb\r\nmaxclients 77\r\n"
                           "replica-priority 100\r\n# The end\r\n")
    assert "masteruser" not in text and "maxmemory" not in text
    assert stat.S_IMODE(file.stat().st_mode) == 0o640
    client("CONFIG", "REWRITE")
    assert file.read_bytes().decode() == text
    settings = client("CONFIG", "GET", "*")
    server.restart(repl_timeout=None)
    assert server.connect()("CONFIG", "GET", "*") == settings


def test_a_failure_leaves_the_file_as_it_was(start_mayfly, tmp_path):
    file = tmp_path / "mayfly.conf"
    file.write_text("timeout 7\n")
    (tmp_path / "temp-mayfly.conf").mkdir()
    client = start_mayfly("kernel", file=file).connect()
    assert "Is a directory" in client.error("CONFIG", "REWRITE")
    assert file.read_text() == "timeout 7\n"
    assert "without a config file" in start_mayfly("kernel").connect().error("CONFIG", "REWRITE")
