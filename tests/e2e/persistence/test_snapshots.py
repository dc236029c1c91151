"""Snapshots: what they hold, when they are made, and what the start makes of them."""

import pathlib
import shutil
import stat
import time

import pytest

from persistence import (FAR_MS, assert_accounts_balance, contents, loaded, persistence, run_all,
                         samples, settled, writers)
from replication import address_of, await_link
from rig import Mayfly, wait_until
from rig.network import HERE

FIXTURES = pathlib.Path(__file__).parent / "fixtures"
DAILY = "86400 1"
# A script that has written cannot be made to wait for keys that it has not declared.
UNDECLARED_WRITES = """
redis.call('DEL', 'absent')
redis.call('APPEND', 'large:string', 'more') redis.call('LPOP', 'large:list')
redis.call('HSET', 'large:hash', 0, 'new') redis.call('RENAME', 'large:zset', 'renamed')"""


def test_files_pass_to_and_from_redis(start, start_redis):
    redis = start_redis()
    run_all(redis.connect(), [("DEBUG", "QUICKLIST-PACKED-THRESHOLD", 10_000), *samples.commands(),
                              *samples.large_commands(), ("SAVE",)])
    expected = contents(redis)
    redis.stop()

    mayfly = start(dir=redis.dir)
    assert contents(mayfly) == expected
    client = mayfly.connect()
    assert client("FCALL", "answer", 0) == 42
    assert client("SAVE") == "OK"
    file = redis.dir / "dump.rdb"
    assert file.read_bytes().startswith(b"REDIS0010") and b"mayfly-ver" in file.read_bytes()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "looks OK" in HERE.run("redis-check-rdb", file).stdout
    assert contents(redis.start()) == expected
    assert client("DEBUG", "RELOAD") == "OK"
    assert contents(mayfly) == expected


@pytest.mark.parametrize("name, has_more", [("redis-6.2", False), ("redis-8.8", True),
                                            ("valkey-9.1", True)])
def test_files_of_other_versions(start, name, has_more):
    server = start(device="kernel")
    client = server.connect()
    run_all(client, samples.commands(libraries=has_more, field_deadlines=has_more))
    expected = contents(server)
    shutil.copy(FIXTURES / f"{name}.rdb", server.dir / "dump.rdb")
    run_all(client, [("FLUSHALL",), ("FUNCTION", "FLUSH"), ("DEBUG", "RELOAD", "NOSAVE")])
    assert contents(server) == expected


def test_field_deadlines_raise_the_version_only_while_there_are_any(start):
    server = start()
    client = server.connect()
    run_all(client, [*samples.commands(field_deadlines=True), ("HSET", "brief", "a", 1, "b", 2)])
    expected = contents(server)
    assert client("DEBUG", "RELOAD") == "OK"
    assert (server.dir / "dump.rdb").read_bytes().startswith(b"REDIS0012")
    assert contents(server) == expected

    run_all(client, [("HPEXPIRE", "brief", 300, "FIELDS", 2, "a", "b"), ("DEBUG", "RELOAD")])
    wait_until(lambda: client.info("stats")["expired_subkeys"] == 2, "the fields' timers")
    run_all(client, [("SELECT", 9), ("FLUSHDB",), ("SAVE",)])
    assert (server.dir / "dump.rdb").read_bytes().startswith(b"REDIS0010")


def test_a_streamed_snapshot_names_the_version_that_it_needs(start):
    server = start(device="kernel")
    client, one = server.connect(), ("FIELDS", 1, "f")

    def version_after(*commands):
        run_all(client, commands)
        with server.connect() as replica:
            replica.send("SYNC")
            while not replica._read_line().strip():
                pass
            return int(replica.read_raw(9)[5:])

    for value in ("packed", "in a table" * 10):
        timing = [("HSET", "h", "f", value, "g", 1), ("HEXPIRE", "h", 9999, *one)]
        for ending in [("HPERSIST", "h", *one), ("HSET", "h", "f", 2), ("HDEL", "h", "f"),
                       ("HDEL", "h", "g", "f"), ("DEL", "h"), ("FLUSHDB",)]:
            assert (version_after(*timing), version_after(ending)) == (12, 10), ending
    assert version_after(("HSETEX", "h", "EX", 9999, *one, 1), ("COPY", "h", "copy"),
                         ("RENAME", "h", "renamed"), ("MOVE", "renamed", 3), ("SWAPDB", 3, 4),
                         ("DEBUG", "RELOAD"), ("SET", "copy", "a string")) == 12
    assert version_after(("SELECT", 4), ("RENAME", "renamed", "h"), ("HSET", "h", "g", 1)) == 12
    client("HPEXPIRE", "h", 1, *one)
    wait_until(lambda: client.info("stats")["expired_subkeys"])
    assert version_after() == 10


@pytest.mark.parametrize("version, header", [("8.1.0", b"REDIS0012"), ("9.1.0", b"VALKEY080")])
def test_a_replica_gets_the_dialect_of_its_version(start, version, header):
    server = start(device="kernel")
    run_all(server.connect(), samples.commands(field_deadlines=True))
    with server.connect() as replica:
        assert replica("REPLCONF", "version", version) == "OK"
        replica.send("SYNC")
        while not (line := replica._read_line().strip()):
            pass
        snapshot = replica.read_raw(int(line[1:]))
    assert snapshot.startswith(header)
    expected = contents(server)
    (server.dir / "dump.rdb").write_bytes(snapshot)
    assert server.connect()("DEBUG", "RELOAD", "NOSAVE") == "OK"
    assert contents(server) == expected


def test_a_snapshot_is_of_one_instant(start, disk):
    """The disk hangs, so the snapshot pauses, and every key changes before it continues."""
    server = start(rdbcompression="no", **disk.settings)
    client = server.connect()
    run_all(client, [*samples.commands(), *samples.large_commands(),
                     *(("SET", f"wide:{number}", "w" * 3000) for number in range(3000))])
    with writers(server, rounds=20):
        pass
    expected = contents(server)
    with disk.fault("stall-write"):
        assert client("BGSAVE") == "Background saving started"
        assert "already in progress" in client.error("BGSAVE")
        with writers(server, rounds=20):
            run_all(client, [
                ("EVAL", UNDECLARED_WRITES, 0), ("DEL", "large:set"),
                *(("PERSIST", f"many:{number}") for number in range(0, 3000, 2)),
                ("SWAPDB", 0, 5), ("SELECT", 5),
                *(("SET", f"wide:{number}", 1) for number in range(0, 3000, 3)),
                ("FUNCTION", "FLUSH"), ("FLUSHALL",), ("SET", "wide:1", "after")])
        assert persistence(client)["rdb_bgsave_in_progress"]
    assert settled(client)["rdb_last_bgsave_status"] == "ok"
    assert client("DEBUG", "RELOAD", "NOSAVE") == "OK"
    assert contents(server) == expected


def test_snapshots_under_writes_hold_whole_transactions(start, start_redis, tmp_path):
    server = start(save=DAILY)
    client = server.connect()
    server.load("fill", keys=20_000)
    with writers(server):
        for number in range(3):
            assert client("SAVE") == "OK"
            shutil.copy(server.dir / "dump.rdb", tmp_path / f"{number}.rdb")
        assert client("DEBUG", "RELOAD") == "OK"
    for number in range(3):
        assert_accounts_balance(
            loaded(start_redis(dir=tmp_path, dbfilename=f"{number}.rdb").connect()))
    assert_accounts_balance(client)
    expected = contents(server)
    assert contents(server.restart(cores="0")) == expected


def test_only_writers_of_unsaved_keys_wait_for_a_disk_that_hangs(start, disk):
    server = start(rdbcompression="no", **disk.settings)
    client, writer = server.connect(), server.connect()
    keys = [f"key:{number:012}" for number in range(1000)]
    run_all(client, (("SETRANGE", key, 80_000, "x") for key in keys))
    with disk.fault("stall-write"):
        assert client("BGSAVE") == "Background saving started"
        for key in keys:
            writer.send("DEL", key)
        wait_until(lambda: client("DBSIZE") < 950, "the buffer to fill")
        time.sleep(0.2)
        assert client("DBSIZE") > 500
        assert client("STRLEN", keys[-1]) == 80_001
        assert client("SET", "new", 1) == client("SET", keys[0], 1) == "OK"
        with server.connect() as replica:
            replica.send("SYNC")
            while not (line := replica._read_line().strip()):
                pass
            assert len(replica.read_raw(int(line[1:]))) > 500 * 80_000
    assert [writer.read() for _ in keys] == [1] * len(keys)
    settled(client)
    assert client("DEBUG", "RELOAD", "NOSAVE") == "OK"
    assert client("DBSIZE") == len(keys)


def test_a_replica_does_not_copy_a_large_unsaved_value_for_a_batch_of_writes(start, disk):
    primary = start(device="kernel")
    replica = start(device="kernel", rdbcompression="no", replicaof=address_of(primary),
                    **disk.settings)
    writer, client = primary.connect(), replica.connect()
    await_link(replica)
    run_all(writer, [("SELECT", 3), *(("RPUSH", "list", "x" * 40_000) for _ in range(500))])
    client("SELECT", 3)
    wait_until(lambda: client("LLEN", "list") == 500)
    with disk.fault("stall-snapshot"):
        assert client("BGSAVE") == "Background saving started"
        run_all(writer, [("MULTI",), *(("SET", number, 1) for number in range(2000)),
                         ("LPOP", "list"), ("EXEC",)])
        time.sleep(0.3)
        assert client("LLEN", "list") == 500
        assert client.info("memory")["mem_snapshot_buffers"] < 10 << 20
    wait_until(lambda: client("LLEN", "list") == 499)


def test_a_replica_resynchronises_while_its_own_save_is_stalled(start, disk):
    primary = start(device="kernel", repl_backlog_size=16384)
    replica = start(device="kernel", rdbcompression="no", replicaof=address_of(primary),
                    **disk.settings)
    writer, client = primary.connect(), replica.connect()
    await_link(replica)
    run_all(writer, [*(("RPUSH", "list", "x" * 40_000) for _ in range(500)), ("WAIT", 1, 0)])
    with disk.fault("stall-snapshot"):
        assert client("BGSAVE") == "Background saving started"
        writer("LPOP", "list")
        wait_until(lambda: client.info("stats")["total_net_repl_input_bytes"] >
                   writer.info("replication")["master_repl_offset"], "the LPOP to arrive")
        run_all(writer, [("CLIENT", "KILL", "TYPE", "replica"),
                         *(("RPUSH", "list", "x" * 40_000) for _ in range(50))])
        wait_until(lambda: client.pipeline([("LLEN", "list")]) == [549], "the resynchronisation")
    assert writer.info("stats")["sync_full"] == 2


def test_a_save_a_rewrite_and_flushall_do_not_wait_for_each_other(start, disk):
    server = start(save=DAILY, appendonly="yes", rdbcompression="no", **disk.settings)
    client, flusher = loaded(server.connect()), server.connect()
    run_all(client, (("SETRANGE", number, 40_000, "x") for number in range(500)))
    saves = settled(client)["rdb_saves"]
    with disk.fault("stall-snapshot"):
        client("BGREWRITEAOF")
        wait_until(lambda: client.info("memory")["mem_snapshot_buffers"], "the rewrite")
        assert client("BGSAVE") == "Background saving started"
        flusher.send("FLUSHALL")
        wait_until(lambda: client("DBSIZE") == 0)
    assert flusher.read() == "OK"
    assert settled(client)["rdb_saves"] == saves + 1
    assert (server.dir / "dump.rdb").stat().st_size < 1000


def test_a_cancelled_save_is_neither_a_failure_nor_repeated(start, disk):
    server = start(rdbcompression="no", **disk.settings)
    client = loaded(server.connect())
    run_all(client, (("SETRANGE", number, 40_000, "x") for number in range(500)))
    assert "not in progress" in client.error("BGSAVE", "CANCEL")
    with disk.fault("stall-snapshot"):
        client("BGSAVE")
        assert client("BGSAVE", "CANCEL") == "Background saving cancelled"
    state = settled(client)
    assert (state["rdb_saves"], state["rdb_last_bgsave_status"]) == (0, "ok")
    client("BGSAVE")
    assert settled(client)["rdb_saves"] == 1


def test_a_shutdown_saves_every_acknowledged_write(start):
    server = start(save=DAILY)
    server.load("fill", keys=50_000)
    client, acknowledged = server.connect(), 0
    with pytest.raises(ConnectionError):
        while acknowledged < 10**6:
            acknowledged = client("INCR", "counter")
            if acknowledged == 100:
                server.process.terminate()
    server.wait_for_exit()
    client = loaded(server.start().connect())
    assert int(client("GET", "counter")) >= acknowledged and client("DBSIZE") == 50_001

    for points, words, is_saved in [(DAILY, ["NOSAVE"], 0), ("", [], 0), ("", ["SAVE"], 1)]:
        run_all(client, [("CONFIG", "SET", "save", points), ("SET", "last", 1)])
        client.send("SHUTDOWN", *words)
        assert client.read_to_end() == b""
        server.wait_for_exit()
        client = loaded(server.start().connect())
        assert client("EXISTS", "last") == is_saved


def test_a_shutdown_and_a_script_that_never_ends(start):
    server = start(save=DAILY, busy_reply_threshold=20)

    def run_endless(script):
        client = loaded(server.connect())
        server.connect().send("EVAL", f"{script}; while true do end", 0)
        wait_until(lambda: "BUSY" in str(client.pipeline([("PING",)])), "the script to be busy")
        server.process.terminate()
        return client

    server.connect()("SET", "key", "saved")
    run_endless("redis.call('GET', 'key')")
    server.wait_for_exit()
    server.start()
    client = run_endless("redis.call('SET', 'key', 'half done')")
    wait_until(lambda: "Not shutting down" in server.log())
    client.send("SHUTDOWN", "NOSAVE")
    server.wait_for_exit()
    assert loaded(server.start().connect())("GET", "key") == b"saved"


def test_save_points(start):
    server = start(save=None)
    client = server.connect()
    assert client("CONFIG", "GET", "save") == [b"save", b"3600 1 300 100 60 10000"]
    assert "Invalid save parameters" in client.error("CONFIG", "SET", "save", "10")
    assert "protected" in client.error("CONFIG", "SET", "dbfilename", "other.rdb")
    started = client("LASTSAVE")
    run_all(client, [("CONFIG", "SET", "save", "1 3"), ("SET", "a", 1), ("SET", "b", 1)])
    assert persistence(client)["rdb_changes_since_last_save"] == 2
    assert not (server.dir / "dump.rdb").exists()
    client("SET", "c", 1)
    wait_until(lambda: client("LASTSAVE") > started, "the save point")
    assert settled(client)["rdb_changes_since_last_save"] == 0
    server.kill()
    client = loaded(server.start().connect())
    assert client("DBSIZE") == 3


@pytest.mark.parametrize("appendonly", ["no", "yes"])
def test_flushall_is_answered_only_once_it_survives_a_kill(start, disk, appendonly):
    server = start(device="kernel", save=DAILY, appendonly=appendonly, **disk.settings)
    for commands in ([("FLUSHALL",)], [("MULTI",), ("FLUSHALL", "ASYNC"), ("EXEC",)],
                     [("EVAL", "return redis.call('FLUSHALL')", 0)]):
        client, other = loaded(server.connect()), server.connect()
        run_all(client, [("FLUSHALL",), ("SET", "key", "old"), ("SAVE",)])
        with disk.fault("stall-sync"):
            assert other("BGSAVE") == "Background saving started"
            client.pipeline(commands[:-1])
            client.send(*commands[-1])
            wait_until(lambda: other("DBSIZE") == 0)
            assert other("SET", "others", "are served") == "OK" and client.is_silent()
        assert client.read() in ("OK", ["OK"])
        server.kill()
        assert loaded(server.start().connect())("GET", "key") is None


def test_a_key_that_expires_while_the_server_is_down_stays_expired(start):
    """microsoft/garnet 1287."""
    server = start(save=DAILY)
    client = server.connect()
    deadline_ms = client.now_ms() + 300
    run_all(client, [("DEBUG", "SET-ACTIVE-EXPIRE", 0), ("SET", "brief", 1, "PXAT", deadline_ms),
                     ("SET", "lasting", 1, "PXAT", FAR_MS)])
    server.stop()
    wait_until(lambda: time.time() * 1000 > deadline_ms + 1)
    client = loaded(server.start().connect())
    assert client("DBSIZE") == 1 and client("PEXPIRETIME", "lasting") == FAR_MS
    assert persistence(client)["rdb_last_load_keys_expired"] == 1

    run_all(client, [("SET", "brief", 1, "PX", 300), ("DEBUG", "RELOAD")])
    wait_until(lambda: client("DBSIZE") == 1, "the loaded key's timer")


def test_clients_get_loading_and_a_shutdown_then_leaves_the_file(start, disk):
    server = start(save=DAILY, **disk.settings)
    server.connect()("SET", "key", 1)
    server.stop()
    before = (server.dir / "dump.rdb").stat()
    with disk.fault("stall-read"):
        client = server.start().connect()
        assert client.error("GET", "key").startswith("LOADING")
        assert client.error("SAVE").startswith("LOADING")
        assert persistence(client)["loading_total_bytes"] == before.st_size
        client.send("SHUTDOWN", "SAVE")
        assert client.read_to_end() == b""
    server.wait_for_exit()
    assert (server.dir / "dump.rdb").stat().st_ino == before.st_ino


def test_a_file_that_cannot_be_loaded_stops_the_start_and_stays(own, start_redis):
    redis = start_redis(rdbcompression="no", databases=32)
    client, file = redis.connect(), redis.dir / "dump.rdb"

    def saved(*commands):
        run_all(client, [("FLUSHALL",), *commands, ("SAVE",)])
        return file.read_bytes()

    good = saved(("SET", "name", "content"), ("ZADD", "scores", 1, "a"))
    cases = [
        (b"", "at offset 0: it ends too early"),
        (b"\xef\xbb\xbf" + good, "at offset 0: it does not start as an RDB file"),
        (b"REDIS0099" + good[9:], "REDIS0099, is newer"),
        (good[:-12], "it ends too early"),
        (good.replace(b"content", b"contest"), f"at offset {len(good) - 9}: the checksum is wrong"),
        (good.replace(b"\x81a\x02", b"\x85a\x02")[:-8] + bytes(8),
         'key "scores": a packed collection is damaged'),
        (saved(("SET", "events\n", "v")).replace(b"\x00\x07events", b"\x07\x07events"),
         'key "events\\'),
        (saved(("SET", "events", "v")).replace(b"\x00\x06events", b"\x07\x06events"),
         "it holds a module's data"),
        (saved(("SELECT", 20), ("SET", "a", 1)), "database 20, but `databases` is 16"),
    ]
    server = own(Mayfly("kernel", save=DAILY))
    for content, cause in cases:
        (server.dir / "dump.rdb").write_bytes(content)
        output = server.fail_to_start()
        assert "Cannot load dump.rdb at offset" in output and cause in output
        assert (server.dir / "dump.rdb").read_bytes() == content


def test_a_kill_during_a_save_leaves_the_last_snapshot(start, disk):
    server = start(**disk.settings)
    for stage in ("stall-write", "stall-sync"):
        client = loaded(server.connect())
        run_all(client, [("SET", "key", "saved"), ("SAVE",), ("SET", "key", "later")])
        with disk.fault(stage):
            client("BGSAVE")
            temporary_file = server.dir / "temp-dump.rdb"
            wait_until(lambda: stage == "stall-write" or temporary_file.stat().st_size)
            server.kill()
        assert loaded(server.start().connect())("GET", "key") == b"saved"
    server.connect()("SAVE")
    assert [path.name for path in server.dir.glob("*.rdb")] == ["dump.rdb"]


def test_a_full_disk_leaves_the_last_snapshot_and_stops_writes(small_disk, start):
    server = start(dir=small_disk.path, save=DAILY)
    client, file = server.connect(), small_disk.path / "dump.rdb"
    run_all(client, [("SET", "key", "saved"), ("SAVE",), ("SET", "key", "later")])
    good = file.read_bytes()
    small_disk.fill()
    assert "could not be saved" in client.error("SAVE")
    client("BGSAVE")
    assert settled(client)["rdb_last_bgsave_status"] == "err"
    assert settled(client)["rdb_saves_consecutive_failures"] >= 1
    assert "temp-dump.rdb: No space left on device" in server.log()
    assert client.error("SET", "key", 1).startswith("MISCONF")
    assert client("GET", "key") == b"later"
    run_all(client, [("CONFIG", "SET", "stop-writes-on-bgsave-error", "no"), ("DEL", "absent"),
                     ("CONFIG", "SET", "stop-writes-on-bgsave-error", "yes")])
    assert client.error("SHUTDOWN") == "ERR Errors trying to SHUTDOWN. Check logs."
    server.process.terminate()
    wait_until(lambda: server.log().count("Not shutting down") == 2)
    assert file.read_bytes() == good

    small_disk.free()
    client.pipeline([("BGSAVE",)])
    assert settled(client)["rdb_last_bgsave_status"] == "ok"
    assert client("SET", "key", "last") == "OK"
    assert loaded(server.restart().connect())("GET", "key") == b"last"
