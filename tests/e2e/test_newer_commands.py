"""What Debian's Redis 7.0 cannot judge: the commands of Redis 8.8, and Valkey's options."""

import random

import pytest

pytestmark = pytest.mark.servers("xdp4")

VALKEY_STEPS = [
    ("HSETEX h XX FIELDS 1 a 1", 0), ("EXISTS h", 0), ("HSETEX h NX FIELDS 1 a 1", 1),
    ("HSETEX h NX FIELDS 1 b 2", 0), ("HSETEX h XX FXX FIELDS 1 b 2", 0),
    ("HSETEX h XX FNX FIELDS 1 b 2", 1), ("HMGET h a b", [b"1", b"2"]),
    ("ZADD z 1 a 2 b", 2), ("ZSCAN z 0 NOSCORES", [b"0", [b"a", b"b"]]),
    ("ZSCAN z 0 NOSCORES MATCH b", [b"0", [b"b"]]),
    ("GEOADD g 1 1 in 2 2 beside 9 9 far", 3), ("GEOSEARCH g BYPOLYGON 3 0 0 3 0 0 3", [b"in"]),
]


def follow(client, steps):
    assert list(zip((line for line, _ in steps),
                    client.pipeline(line.split() for line, _ in steps))) == steps


def check_valkeys_extras(client):
    follow(client, VALKEY_STEPS)
    assert client.error("HSETEX", "h", "NX", "XX", "FIELDS", 1, "a", 1) == "ERR syntax error"
    # These keys are not declared, so the script must be given every shard.
    assert client("EVAL", "local n = 0 for i = 1, 99 do n = n + server.call('incr', 'n' .. i) end "
                          "return {n, server == redis}", 0) == [99, 1]
    client("FUNCTION", "LOAD", "#!lua name=lib\nserver.register_function('f', function() "
                               "return server.call('get', 'n7') end)")
    assert client("FCALL", "f", 0) == b"1"
    client("FUNCTION", "FLUSH")


def test_valkeys_extras(client):
    check_valkeys_extras(client)


def test_no_modules_are_listed(client):
    assert client("MODULE", "LIST") == []


def test_script_show_returns_the_source_until_it_is_flushed(client):
    source = b"return 'caf\xc3\xa9' -- \0"
    digest = client("SCRIPT", "LOAD", source)
    assert client("SCRIPT", "SHOW", digest) == source
    client("SCRIPT", "FLUSH")
    assert client.error("SCRIPT", "SHOW", digest) == "NOSCRIPT No matching script."


@pytest.mark.parametrize("kind, resp2, resp3", [
    ("double", b"$5\r\n3.141\r\n", b",3.141\r\n"), ("null", b"$-1\r\n", b"_\r\n"),
    ("set", b"*3\r\n:0\r\n:1\r\n:2\r\n", b"~3\r\n:0\r\n:1\r\n:2\r\n"),
    ("TRUE", b":1\r\n", b"#t\r\n"),
    ("push", b"-ERR RESP2 is not supported by this command\r\n",
     b"$40\r\nSome real reply following the push reply\r\n"
     b">2\r\n$16\r\nserver-cpu-usage\r\n:42\r\n"),
], ids=["double", "null", "set", "true", "push"])
def test_debug_protocol_follows_the_clients_protocol(server, kind, resp2, resp3):
    for connection, expected in (server.connect(), resp2), (server.connect(3), resp3):
        connection.send("DEBUG", "PROTOCOL", kind)
        assert connection.read_raw(len(expected)) == expected
        assert "Wrong protocol type name" in connection.error("DEBUG", "PROTOCOL", "other")


def test_shutdown_safe_saves_and_stops(start_mayfly):
    server = start_mayfly(device="kernel")
    client = server.connect()
    client("SET", "k", "v")
    assert "only supported in cluster mode" in client.error("SHUTDOWN", "SAFE", "FAILOVER")
    client.send("SHUTDOWN", "SAFE", "SAVE")
    server.wait_for_exit()
    assert server.start().connect()("GET", "k") == b"v"


def test_valkey_agrees(start_redis, valkey_9_1):
    check_valkeys_extras(start_redis(valkey_9_1).connect())


def test_polygons_are_searched_as_in_valkey(client, start_redis, valkey_9_1):
    draw = random.Random(1)

    def position(spread):
        return [repr(middle + draw.uniform(-spread, spread)) for middle in (13, 38)]

    commands = [["GEOADD", "g", *position(draw.choice([0.1, 3, 30])), n] for n in range(1500)]
    for _ in range(100):
        count, spread = draw.randint(3, 9), draw.choice([0.05, 2, 25])
        commands.append(["GEOSEARCH", "g", "BYPOLYGON", count,
                         *(word for _ in range(count) for word in position(spread)), "WITHDIST",
                         *draw.choice([["ASC"], ["DESC", "COUNT", 5]])])
    triangle = "BYPOLYGON 3 0 0 3 0 0 3"
    commands += [["GEOSEARCH", "g", *line.split()] for line in [
        "BYPOLYGON 2 0 0 1 1 ASC", "BYPOLYGON 4 0 0 3 0 0 3", "BYPOLYGON x 0 0 3 0 0 3",
        "BYPOLYGON -3 0 0 3 0 0 3", "BYPOLYGON 3 0 0 3 0 0 99", "BYPOLYGON 3 0 0 3 0 0 x",
        f"FROMLONLAT 1 1 {triangle}", f"{triangle} FROMMEMBER 1", f"{triangle} BYRADIUS 1 m",
        f"BYBOX 1 1 m {triangle}"]]
    theirs = start_redis(valkey_9_1).connect().pipeline(commands)
    for words, our_reply, their_reply in zip(commands, client.pipeline(commands), theirs):
        assert our_reply == their_reply, words


def test_a_polygon_may_span_the_map_but_has_few_vertices(client):
    client("GEOADD", "g", -179, -80, "a", 179, 80, "b", 0, 0, "c")
    corners = [-180, -85, 180, -85, 180, 85, -180, 85]
    assert sorted(client("GEOSEARCH", "g", "BYPOLYGON", 4, *corners)) == [b"a", b"b", b"c"]
    assert "at most 4096" in client.error("GEOSEARCH", "g", "BYPOLYGON", 4100, *corners * 1025)


def test_increx_keeps_to_its_bounds_and_its_first_ttl(client):
    follow(client, [
        ("INCREX n UBOUND 0", [0, 0]), ("EXISTS n", 0),
        ("INCREX n BYINT 2 UBOUND 3 EXAT 4000000000 ENX", [2, 2]),
        ("INCREX n BYINT 2 UBOUND 3 EXAT 4000000001", [2, 0]),
        ("INCREX n BYINT 2 UBOUND 3 SATURATE EXAT 4000000002 ENX", [3, 1]),
        ("EXPIRETIME n", 4000000000), ("INCREX n BYINT 9223372036854775807", [3, 0]),
        ("INCREX n BYFLOAT 0.5 PERSIST", [b"3.5", b"0.5"]), ("TTL n", -1)])


def test_bitop_on_sources_of_unequal_lengths(client):
    first, second = b"\x0f" * 20_000, b"\x3c" * 40_000
    client("MSET", "x", first, "y", second)
    for words, head, tail in [("DIFF x y", 0x03, 0), ("DIFF1 x y", 0x30, 0x3c),
                              ("ANDOR x y absent", 0x0c, 0), ("ONE x y", 0x33, 0x3c),
                              ("ONE x x x y", 0x30, 0x3c), ("DIFF y x x", 0x30, 0x3c)]:
        operator, *sources = words.split()
        assert client("BITOP", operator, "result", *sources) == len(second)
        assert client("GET", "result") == bytes([head] * 20_000 + [tail] * 20_000), words


def test_overwrites_and_fields_are_announced(server, client):
    listener = server.connect()
    client("CONFIG", "SET", "notify-keyspace-events", "Eoc")
    listener("PSUBSCRIBE", "__keyevent*")
    client.pipeline([("SET", "k", 1), ("INCR", "k"), ("SET", "k", 1), ("SADD", "s", 1),
                     ("RENAME", "s", "k"), ("PUBLISH", "__keyevent:end", "")])
    assert [listener.read()[2].partition(b":")[2] for _ in range(4)] == [
        b"overwritten", b"overwritten", b"type_changed", b"end"]
    listener.close()

    listener = server.connect()
    client("CONFIG", "SET", "notify-keyspace-events", "Sh")
    listener("SUBSCRIBE", "__subkeyspace@0__:h")
    client.pipeline(line.split() for line in [
        "HSET h a 1 bb 2 c 3", "HDEL h absent c", "HPEXPIRE h 1 FIELDS 1 a"])
    assert [listener.read()[2] for _ in range(4)] == [
        b"hset|1:a,2:bb,1:c", b"hdel|1:c", b"hexpire|1:a", b"hexpired|1:a"]
    client("HPEXPIRE", "h", 1, "FIELDS", 1, "bb")
    assert [listener.read()[2] for _ in range(2)] == [b"hexpire|2:bb", b"hexpired|2:bb"]
