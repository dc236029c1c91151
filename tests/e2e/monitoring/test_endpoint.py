"""The Prometheus endpoint, and the alert rules that read it."""

import os
import pathlib
import re
import signal
import socket
import time

import pytest

from monitoring import fetch, series_in
from rig import ROOT, Mayfly, wait_until
from rig.network import HERE
from rig.servers import FOUR_CORES
from rig.waiting import TIMEOUT_S

PORT = 9122
ALERTS = ROOT / "configs/alerts.yml"
LAG_SECONDS = "mayfly_replica_lag_seconds"
PEAK = "mayfly_expiry_forecast_peak_keys"


@pytest.fixture
def mayfly(start_mayfly):
    return start_mayfly(cores=FOUR_CORES, metrics_port=PORT)


def scrape(server):
    status, page = fetch(server.host, PORT)
    assert status == 200
    return series_in(page)


def scrape_when(server, condition):
    return wait_until(lambda: condition(found := scrape(server)) and found, "the metrics")


def total(series, name):
    return sum(value for each, value in series.items() if each.partition("{")[0] == name)


def dial(server):
    with server.host.entered():
        return socket.create_connection(("127.0.0.1", PORT), TIMEOUT_S)


def test_the_page_is_valid_and_tells_what_has_happened(mayfly):
    clients = [mayfly.connect() for _ in range(40)]
    for number, client in enumerate(clients):
        client.pipeline([("SET", f"secret:{number}", 1), ("GET", f"secret:{number}"),
                         ("SET", f"brief:{number}", 1, "PX", 1), ("SELECT", 3),
                         ("SET", "timed", 1, "EX", 600)])
    client.error("INCRBY", "timed", "x")
    client.error("GET")
    client("CLIENT", "SETNAME", 'secret"}')
    client.error("EVAL", r"""return redis.error_reply('A"}\\ b')""", 0)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((mayfly.address, 1), TIMEOUT_S)
    series = scrape_when(mayfly, lambda found: found.get('mayfly_db_keys{db="0"}') == 40 and
                         found["mayfly_expiry_lag_seconds_count"] == 40 and
                         found['mayfly_expiry_forecast_keys{within="15m"}'] == 1)
    page = fetch(mayfly.host, PORT)[1]
    HERE.run("promtool", "check", "metrics", input=page)
    assert "secret" not in page

    by_core = [series[f'mayfly_commands_processed_total{{core="{core}"}}'] for core in range(4)]
    assert sum(by_core) == client.info()["total_commands_processed"] and max(by_core) < 200
    assert total(series, "mayfly_core_clients") == series["mayfly_connected_clients"] == 40
    assert total(series, "mayfly_core_keys") == 41
    expected = {'mayfly_command_calls_total{command="set"}': 120,
                'mayfly_command_failures_total{command="incrby"}': 1,
                'mayfly_command_rejections_total{command="get"}': 1,
                r'mayfly_errors_total{code="A\"}\\"}': 1,
                'mayfly_drops_total{reason="tcp_drop_no_connection"}': 1,
                'mayfly_db_keys_expiring{db="3"}': 1, "mayfly_is_replica": 0,
                'mayfly_expiry_forecast_keys{within="5m"}': 0, "mayfly_last_save_ok": 1}
    assert {name: series[name] for name in expected} == expected
    assert series["mayfly_expiry_lag_max_seconds"] == client.info()["expiry_lag_max_us"] / 1e6

    client("CONFIG", "RESETSTAT")
    client("DEBUG", "SLEEP", 0.3)
    series = scrape_when(mayfly, lambda found: found["mayfly_command_duration_seconds_sum"] > 0.28)
    assert (series['mayfly_command_duration_seconds_bucket{le="0.268435456"}'] <
            series['mayfly_command_duration_seconds_bucket{le="34.359738368"}'] ==
            series["mayfly_command_duration_seconds_count"])


def test_the_series_of_the_herd_alert_rise_before_a_herd_and_fall_once_it_is_spread(mayfly):
    client = mayfly.connect()
    due_s = int(time.time()) + 700
    client("EVAL", "for i = 1, 150000 do redis.call('SET', 'calm:' .. i, 1, 'EX', 1000 + i % 2000)"
           " end", 0)
    series = scrape_when(mayfly,
                         lambda found: found['mayfly_expiry_forecast_keys{within="1h"}'] > 145000)
    assert series[PEAK] < 10000
    client("EVAL", "for i = 1, 50000 do redis.call('SET', 'herd:' .. i, 1, 'EXAT', ARGV[1]) end", 0,
           due_s)
    series = scrape_when(mayfly, lambda found: found[PEAK] > 47500)
    assert series[PEAK] < 52500
    assert series["mayfly_expiry_forecast_peak_timestamp_seconds"] == due_s
    assert series['mayfly_expiry_forecast_keys{within="15m"}'] == series[PEAK]
    client("EVAL", "for i = 1, 50000 do redis.call('EXPIRE', 'herd:' .. i, 700 + i % 99) end", 0)
    scrape_when(mayfly, lambda found: found[PEAK] < 10000)


def test_the_alerts_are_valid_fire_as_meant_and_read_series_that_exist(start_mayfly):
    HERE.run("promtool", "check", "rules", ALERTS)
    cases = pathlib.Path(__file__).with_name("alert_cases.yml")
    HERE.run("promtool", "test", "rules", cases)
    assert (set(re.findall(r"alert: (\w+)", ALERTS.read_text())) ==
            set(re.findall(r"alertname: (\w+)", cases.read_text())))
    replica = start_mayfly(metrics_port=PORT, replicaof=["127.0.0.1", 1])
    series = scrape_when(replica, lambda found: found.get("mayfly_primary_link_up") == 0)
    assert 'mayfly_errors_total{code="OOM"}' in series
    assert (set(re.findall(r"mayfly_\w+", ALERTS.read_text())) - {LAG_SECONDS} <=
            {each.partition("{")[0] for each in series})


def test_each_replica_has_its_lag(start_mayfly):
    primary = start_mayfly("kernel", metrics_port=PORT)
    slow, quick = (start_mayfly("kernel", replicaof=["127.0.0.1", primary.port]) for _ in range(2))
    client = primary.connect()

    def lag_of(replica):
        series, label = scrape(primary), f'{{replica="127.0.0.1:{replica.port}"}}'
        return series["mayfly_replica_lag_bytes" + label], series[LAG_SECONDS + label]

    assert client("WAIT", 2, 0) == 2
    slow.process.send_signal(signal.SIGSTOP)
    os.waitpid(slow.pid, os.WUNTRACED)
    client("SET", "k", "x" * 5000)
    wait_until(lambda: lag_of(slow)[1] >= 1 and lag_of(quick) == (0, 0), "the lags to differ")
    assert 5000 < lag_of(slow)[0] < 6000
    slow.process.send_signal(signal.SIGCONT)
    wait_until(lambda: lag_of(slow) == (0, 0), "the replica to catch up")


def test_it_answers_while_a_script_is_stuck(start_mayfly):
    server = start_mayfly(metrics_port=PORT, busy_reply_threshold=10)
    stuck, other = server.connect(), server.connect()
    stuck.send("EVAL", "while true do end", 0)
    scrape_when(server, lambda found: total(found, "mayfly_detached_scripts_total") == 1)
    assert other("SCRIPT", "KILL") == "OK"


def test_it_is_bounded(start_mayfly):
    server = start_mayfly(metrics_port=PORT)
    assert fetch(server.host, PORT, "/")[0] == 404
    assert fetch(server.host, PORT, method="HEAD") == (200, "")
    assert fetch(server.host, PORT, method="DELETE")[0] == 501
    assert fetch(server.host, PORT, headers={"Long": "x" * 9000})[0] == 400
    descriptors = pathlib.Path(f"/proc/{server.pid}/fd")
    before = len(list(descriptors.iterdir()))
    idle = [dial(server) for _ in range(50)]
    for connection in idle[::2]:
        connection.sendall(b"GET /metrics HTTP/1.1\r\nHalf")
    assert "mayfly_uptime_seconds" in scrape(server)
    wait_until(lambda: len(list(descriptors.iterdir())) <= before + 8, "the oldest to be closed")
    assert server.ctl("status").stdout
    server.stop()
    for connection in idle:
        connection.close()


def test_it_is_off_by_default_and_only_on_bind(start_mayfly, own):
    server = start_mayfly("kernel")
    assert "Prometheus" not in server.log()
    assert "Address already in use" in own(Mayfly("kernel")).fail_to_start(metrics_port=server.port)
    server.restart(metrics_port=PORT, bind="127.0.0.2")
    socket.create_connection(("127.0.0.2", PORT), TIMEOUT_S).close()
    with pytest.raises(ConnectionRefusedError):
        dial(server)
