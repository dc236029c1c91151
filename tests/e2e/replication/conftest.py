"""Servers on one switch. MAYFLY_PEER names another program to stand for Redis."""

import os

import pytest

from rig.servers import FOUR_CORES


@pytest.fixture
def mayfly(start_mayfly, lan):
    return lambda **settings: start_mayfly(link=lan(), **{"cores": FOUR_CORES, **settings})


@pytest.fixture
def peer(start_redis, lan):
    return lambda **settings: start_redis(
        os.environ.get("MAYFLY_PEER", "redis-server"), link=lan(),
        **{"repl_diskless_sync_delay": 0, "repl_backlog_size": "16mb", **settings})
