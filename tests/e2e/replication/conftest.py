"""Servers on one switch. MAYFLY_PEER names another program to stand for Redis."""

import os

import pytest

from persistence.conftest import disk, fault_library  # noqa: F401
from rig.servers import FOUR_CORES

ROOMY = {"repl_backlog_size": "512mb"}  # however long a link is down on a crowded machine


@pytest.fixture
def mayfly(start_mayfly, lan):
    return lambda **settings: start_mayfly(
        link=lan(), **{**ROOMY, "cores": FOUR_CORES, **settings})


@pytest.fixture
def peer(start_redis, lan):
    return lambda **settings: start_redis(
        os.environ.get("MAYFLY_PEER", "redis-server"), link=lan(),
        **{"repl_diskless_sync_delay": 0, **ROOMY, **settings})
