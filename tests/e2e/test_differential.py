"""Mayfly answers random commands as Redis does. differential/ says how to add a family."""

import os

import pytest

from differential.engine import FAMILIES, Comparison

SEED = os.environ.get("MAYFLY_SEED", "1")
STEPS = int(os.environ.get("MAYFLY_STEPS", 6000))


def compare(family, protocol, server, oracle):
    comparison = Comparison(family, protocol, SEED, server, oracle)
    reports = comparison.run(STEPS)
    if reports:
        pytest.fail("\n\n".join([f"with MAYFLY_SEED={SEED}:", *reports]), pytrace=False)
    assert comparison.compared >= STEPS


@pytest.mark.servers("xdp4")
@pytest.mark.parametrize("protocol", [2, 3], ids=["resp2", "resp3"])
@pytest.mark.parametrize("family", FAMILIES)
def test_family(family, protocol, server, oracle):
    compare(family, protocol, server, oracle)


@pytest.mark.servers("kernel", "xdp1")
@pytest.mark.parametrize("protocol", [2, 3], ids=["resp2", "resp3"])
def test_all_families_on_one_core(protocol, server, oracle):
    compare("mixed", protocol, server, oracle)


@pytest.mark.servers("xdp4")
@pytest.mark.parametrize("family", ["hashes", "sets", "zsets"])
def test_large_forms(family, server, client, oracle):
    for kind in "hash-max-listpack", "set-max-listpack", "set-max-intset", "zset-max-listpack":
        assert client("CONFIG", "SET", f"{kind}-entries", 0) == "OK"
    compare(family, 2, server, oracle)


def test_a_difference_is_found(start_redis, oracle):
    reports = Comparison("databases", 2, SEED, start_redis(databases=2), oracle).run(500)
    assert "DB index is out of range" in "".join(reports)
