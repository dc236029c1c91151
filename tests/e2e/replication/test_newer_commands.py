"""Commands that came after Redis 7.0 are logged in a form that any real replica applies."""

import pytest

from replication import address_of, assert_copies, await_link

WRITES = [
    "INCREX a", "INCREX b BYFLOAT 0.1 EX 5000", "INCREX b BYFLOAT 7 UBOUND 5 SATURATE EX 9000 ENX",
    "INCREX c EX 5000", "INCREX c PERSIST", "INCREX d", "INCREX d PXAT 1", "SET e 1",
    "SET e 2 PXAT 1", "MSET x abc y defgh gone 1 emptied 1", "BITOP DIFF diff x y",
    "BITOP DIFF1 diff1 x y", "BITOP ANDOR x x y", "BITOP ONE one x y", "BITOP ONE gone absent",
    "ZADD z " + " ".join(f"{n} m{n}" for n in range(200)), "SADD s m1 other",
    "ZUNIONSTORE z 2 z s WEIGHTS 0.1 inf AGGREGATE COUNT", "SET inter 1 EX 5000",
    "ZINTERSTORE inter 2 z s AGGREGATE COUNT", "ZINTERSTORE emptied 2 z absent AGGREGATE COUNT",
    "ZUNIONSTORE last 1 s AGGREGATE COUNT AGGREGATE MAX", "HSETEX h NX FIELDS 1 f v",
    "GEOADD g 1 1 in 9 9 out", "GEOSEARCHSTORE near g BYPOLYGON 3 0 0 3 0 0 3",
    "ZREMRANGEBYSCORE z 0 1",  # Redis 7.0 prints 0.1 with more digits
]


@pytest.mark.parametrize("fixture", [None, "redis_8_8", "valkey_9_1"])
def test_a_real_replica_applies_them(request, start_mayfly, start_redis, fixture):
    program = request.getfixturevalue(fixture) if fixture else "redis-server"
    primary = start_mayfly("kernel")
    replica = start_redis(program, replicaof=address_of(primary))
    await_link(replica)
    client = primary.connect()
    for line in WRITES:
        client(*line.split())
    assert_copies(primary, replica)
