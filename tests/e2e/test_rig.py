"""The rig keeps its own promises."""

import signal

import pytest

from rig import Redis, wait_until
from rig.network import HERE


def test_there_is_no_route_out():
    assert HERE.run("ip", "route", "show", "default").stdout == ""


def test_a_crash_is_noticed():
    crashing = Redis().start()
    crashing.process.send_signal(signal.SIGKILL)
    crashing.process.wait()
    with pytest.raises(AssertionError, match="ended unasked"):
        crashing.close()


def test_hosts_on_a_lan_reach_each_other_until_a_link_is_cut(lan, start_redis):
    first, second = start_redis(link=lan()), start_redis(link=lan())
    ping = ("ping", "-c", 1, "-W", 0.2, second.address)
    wait_until(lambda: first.host.run(*ping, check=False).returncode == 0)
    with second.link.cut() as loss:
        assert first.host.run(*ping, check=False).returncode == 1
    assert loss.dropped()["to_server"] >= 1
    assert second.connect()("PING") == "PONG"
