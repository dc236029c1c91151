"""The tools with which people watch Redis, unchanged, over the DPDK link."""

import contextlib
import os
import pty
import re
import select

import pytest

from monitoring import fetch, series_in
from rig import encode, wait_until
from rig.network import HERE

pytestmark = pytest.mark.servers("xdp4")

# What the usual dashboards and alerts for the exporter read.
DASHBOARD = """up uptime_in_seconds start_time_seconds instance_info connected_clients
    blocked_clients config_maxclients config_maxmemory memory_used_bytes memory_max_bytes
    memory_used_rss_bytes memory_used_peak_bytes memory_used_dataset_bytes
    memory_used_overhead_bytes memory_used_lua_bytes mem_fragmentation_ratio
    mem_fragmentation_bytes commands_processed_total commands_total commands_duration_seconds_total
    keyspace_hits_total keyspace_misses_total expired_keys_total evicted_keys_total db_keys
    db_keys_expiring net_input_bytes_total net_output_bytes_total connections_received_total
    rejected_connections_total connected_slaves master_repl_offset rdb_changes_since_last_save
    rdb_last_save_timestamp_seconds rdb_last_bgsave_status aof_enabled loading_dump_file
    cpu_sys_seconds_total cpu_user_seconds_total cpu_sys_children_seconds_total
    cpu_user_children_seconds_total latest_fork_seconds slowlog_length pubsub_channels
    cluster_enabled latency_percentiles_usec""".split()


def test_the_exporter_gives_what_dashboards_read(server, client, spawn, tmp_path):
    client.pipeline([("SET", "a", 1, "EX", 600), ("RPUSH", "list", 1, 2, 3), ("GET", "a")])
    with (tmp_path / "log").open("w") as log:
        spawn("prometheus-redis-exporter", "-redis.addr", f"redis://{server.address}:{server.port}",
              "-web.listen-address", "127.0.0.1:9121", "-check-keys", "db0=l*",
              "-export-client-list", stderr=log)

    def scrape():
        with contextlib.suppress(ConnectionRefusedError):
            return series_in(fetch(HERE, 9121)[1])

    series = wait_until(scrape, "the exporter")
    names = {each.partition("{")[0] for each in series}
    assert [name for name in DASHBOARD if f"redis_{name}" not in names] == []
    assert series["redis_up"] == series['redis_db_keys_expiring{db="db0"}'] == 1
    assert series['redis_db_keys{db="db0"}'] == 2
    assert series['redis_key_size{db="db0",key="list"}'] == 3
    assert names & {"redis_connected_clients_details", "redis_connected_client_info"}  # old, new
    assert "level=error" not in (tmp_path / "log").read_text()


def test_stat_shows_keys_memory_and_requests(server, client, spawn):
    client("MSET", "a", 1, "b", 2, "c", 3)
    ours, theirs = pty.openpty()  # on a pipe, redis-cli holds its lines back
    spawn("redis-cli", "-h", server.address, "--stat", "-i", 0.05, stdout=theirs)
    shown = bytearray()

    def has_a_row():
        shown.extend(os.read(ours, 4096) if select.select([ours], [], [], 0)[0] else b"")
        return re.search(rb"\n3 +[\d.]+[BKM] +\d+ +0 +\d+ \(\+[1-9]\d*\) +\d+", shown)

    try:
        wait_until(has_a_row, "a row of figures")
    finally:
        os.close(ours)
        os.close(theirs)


def test_bigkeys_and_memkeys_find_the_biggest(server, client):
    client.pipeline([("SET", f"small:{number}", 1) for number in range(2000)])
    client.pipeline([("SET", "wide", "x" * 50000), ("RPUSH", "long", *range(3000)),
                     ("HSET", "fields", *range(200)), ("SADD", "members", *range(70)),
                     ("ZADD", "ranks", *range(60))])
    said = server.run_tool("redis-cli", "--bigkeys")
    assert "Sampled 2005 keys" in said
    assert dict(re.findall(r"found '?\"(\w+)\"'? has (\d+)", said)) == {
        "wide": "50000", "long": "3000", "fields": "100", "members": "70", "ranks": "30"}
    sizes = dict(re.findall(r"found '?\"(\w+)\"'? has (\d+) bytes",
                            server.run_tool("redis-cli", "--memkeys")))
    assert len(sizes) == 5 and 50000 <= int(sizes["wide"]) < 100000
    assert int(sizes["long"]) == client("MEMORY", "USAGE", "long")


@pytest.mark.parametrize("peer", ["redis_8_8", "valkey_9_1"])
def test_the_newer_clis_find_big_and_hot_keys(request, server, client, peer):
    program = request.getfixturevalue(peer)
    cli = program.with_name(program.name.replace("server", "cli"))
    client.pipeline([("CONFIG", "SET", "maxmemory-policy", "allkeys-lfu"), ("SET", "cold", 1),
                     ("SET", "wide", "x" * 50000), *[("GET", "wide")] * 1000])
    for option in "--bigkeys", "--memkeys", "--hotkeys":
        summary = server.run_tool(cli, option).lower().partition("summary")[2]
        assert "sampled 2 keys" in summary and "wide" in summary
    assert float(server.run_tool(cli, "--latency").split()[3]) >= 1


def test_latency_takes_samples(server):
    least, most, mean, samples = map(float, server.run_tool("redis-cli", "--latency").split())
    assert samples >= 1 and least <= mean <= most


def test_pipe_loads_in_bulk_and_counts_errors(server, client):
    requests = b"".join(encode("SET", f"key:{number}", number) for number in range(50000))
    done = HERE.run("redis-cli", "-h", server.address, "--pipe", check=False, text=False,
                    input=requests + b"LPUSH key:1 x\r\n")
    assert b"errors: 1, replies: 50001" in done.stdout
    assert client("DBSIZE") == 50000 and client("GET", "key:49999") == b"49999"
