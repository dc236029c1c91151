"""maxmemory bounds the resident memory of the process at every moment, whatever the values do."""

import pytest

from rig import shapes
from rig.servers import BUILD, FOUR_CORES, ONE_CORE
from rig.shapes import large, small, strings

MIB = 1 << 20
# A sanitizer has an allocator of its own, so there a smaller load only looks for its reports.
SANITIZED = BUILD.name in ("address", "thread")
LIMIT = (8 if SANITIZED else 48) * MIB
CLIENT_BYTES = 6 * MIB

# Each type is followed by one whose pages it cannot use, in both directions.
TOUR = [small("hash"), strings(2000), large("hash"), strings(100_000), large("zset"), strings(6000),
        large("list"), strings(13000), small("list"), strings(10, name_bytes=700), large("set"),
        strings(300), small("zset"), strings(100_000), small("set"), strings(2000)]


def base_bytes(cores):
    """As docs/expiry.md gives it."""
    return (16 + 12 * len(cores.split(","))) * MIB


def delete_all(client, pattern):
    """A few keys at a time, as the bound leaves little for the clients' buffers."""
    cursor = 0
    while cursor != b"0":
        cursor, keys = client("SCAN", cursor, "MATCH", pattern, "COUNT", 500)
        if keys:
            client("DEL", *keys)


def tour(start_mayfly, cores, policy, limit):
    server = start_mayfly(device="kernel", cores=cores, maxmemory=limit, maxmemory_policy=policy)
    client, writer = server.connect(), shapes.Writer(server)
    bound = server.resident_bytes() + limit + base_bytes(cores) + CLIENT_BYTES
    for shape in TOUR if cores == ONE_CORE else TOUR[:5]:
        batches = writer.write(shape, 2 * limit if policy == "noeviction" else limit)
        used = client.info()["used_memory"]
        assert used < limit + MIB, shape.name
        assert used > limit * 0.9 or shape is TOUR[0], f"{shape.name}: memory is stranded"
        if policy == "noeviction":
            writer.send(shape.thinning, batches)
        assert SANITIZED or shapes.take_peak_bytes(server) <= bound, shape.name
        yield client, shape


@pytest.mark.parametrize("cores, policy, limit", [
    (ONE_CORE, "allkeys-random", LIMIT), (FOUR_CORES, "allkeys-lru", 2 * LIMIT)])
def test_eviction_through_shifts_of_type_and_size(start_mayfly, cores, policy, limit):
    evicted = [client.info()["evicted_keys"]
               for client, _ in tour(start_mayfly, cores, policy, limit)]
    assert evicted == sorted(set(evicted))


@pytest.mark.parametrize("cores, limit", [(ONE_CORE, LIMIT), (FOUR_CORES, 2 * LIMIT)])
def test_what_is_deleted_at_random_serves_any_other_value(start_mayfly, cores, limit):
    earlier = []
    for client, shape in tour(start_mayfly, cores, "noeviction", limit):
        # What is left of the shape before has pinned its pages for long enough.
        for pattern in earlier:
            delete_all(client, pattern)
        earlier = [shape.name + "*"]
        assert client.info()["evicted_keys"] == 0


def write_keys(client, prefix, count):
    replies = client.pipeline(["SET", f"{prefix}{i}", "x" * 400, "EX", 3600] for i in range(count))
    assert set(replies) == {"OK"}


@pytest.mark.parametrize("policy, share", [("volatile-lru", 2), ("allkeys-lfu", 16)])
def test_new_keys_survive_when_one_of_several_cores_writes(start_mayfly, policy, share):
    """Under LFU, an unused key lasts until a tenth of the cache has been written after it."""
    client = start_mayfly(device="kernel", cores=FOUR_CORES, maxmemory=4 * MIB,
                          maxmemory_policy=policy).connect()
    write_keys(client, "old", 20000)
    write_keys(client, "lock", 100)
    write_keys(client, "new", client("DBSIZE") // share)
    assert client("EXISTS", *(f"lock{i}" for i in range(100))) >= 95


def test_streams_are_evicted_whole_with_their_groups(start_mayfly):
    client = start_mayfly(device="kernel", maxmemory=4 * MIB,
                          maxmemory_policy="allkeys-lru").connect()
    fill = ("for i = 1, 100 do redis.call('XADD', KEYS[1], i, 'f', ARGV[1]) end "
            "redis.call('XGROUP', 'CREATE', KEYS[1], 'g', 0) "
            "redis.call('XREADGROUP', 'GROUP', 'g', 'c', 'STREAMS', KEYS[1], '>')")
    for key in range(300):
        client("EVAL", fill, 1, key, "v" * 400)
    info = client.info()
    assert info["used_memory"] < 5 * MIB and info["evicted_keys"] >= 200
    client("CONFIG", "SET", "maxmemory", 0)
    kept = {(client("XLEN", key), client("XPENDING", key, "g")[0]) for key in client("KEYS", "*")}
    assert kept == {(100, 100)}


def test_the_default_is_a_share_of_the_control_groups_limit(start_mayfly):
    """The server sees a mock of both versions' files, in a mount namespace of its own."""
    mock = ("mount -t tmpfs none /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory && "
            f"echo {1000 * MIB} | tee /sys/fs/cgroup/memory.max "
            '> /sys/fs/cgroup/memory/memory.limit_in_bytes && exec "$@"')
    server = start_mayfly(device="kernel", wrapper=["unshare", "--mount", "sh", "-c", mock, "sh"])
    assert server.connect().info()["maxmemory"] == 700 * MIB
