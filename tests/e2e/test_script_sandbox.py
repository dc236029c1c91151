"""What a script cannot reach, change or exhaust."""

import pytest

pytestmark = pytest.mark.servers("xdp4")


def test_nothing_leads_outside(client):
    for name in ("io", "debug", "package", "require", "dofile", "loadfile", "print",
                 "getfenv", "setfenv", "newproxy"):
        assert f"nonexistent global variable '{name}'" in client.error("EVAL", f"return {name}", 0)
    assert client("EVAL", "local names = {} for name in pairs(os) do names[#names + 1] = name end "
                          "return names", 0) == [b"clock"]
    for loader in ("loadstring(code)", "load(function() local c = code code = nil return c end)"):
        assert client("EVAL", "local code = string.dump(function() end) "
                              f"return select(2, {loader})", 0) == (
            b"precompiled code is not accepted")
    assert "precompiled" in client.error("EVAL", b"\x1bLuaQ\0", 0)


@pytest.mark.parametrize("table", ["_G", "redis", "string", "cjson", "getmetatable('')",
                                   "getmetatable('').__index", "getmetatable(_G)",
                                   "select(2, pairs(math))", "rawget(_G, 'table')"])
def test_nothing_shared_can_be_changed(client, table):
    for change in ("t.len = 1", "rawset(t, 'len', 1)", "setmetatable(t, nil)", "table.insert(t, 1)",
                   "loadstring('(...).x = 1')(t)", "coroutine.wrap(function() t.x = 1 end)()"):
        assert "Attempt to modify a readonly table" in client.error(
            "EVAL", f"local t = {table} {change}", 0)


def test_libraries_can_be_listed(client):
    assert sorted(client("EVAL", "local all = {} for name in pairs(struct) do "
                                 "all[#all + 1] = name end return all", 0)) == [
        b"pack", b"size", b"unpack"]


def test_json_settings_last_for_one_script(client):
    assert client("EVAL", "cjson.encode_number_precision(2) return cjson.encode(1.2345)", 0) == (
        b"1.2")
    assert client("EVAL", "return cjson.encode(1.2345)", 0) == b"1.2345"


@pytest.mark.parametrize("source, error", [
    ("local s = 'x' while true do s = s .. s end", "not enough memory"),
    ("local t = {} for i = 1, 1e9 do t[i] = {} end", "not enough memory"),
    ("return string.rep('abc', 2^62)", "not enough memory"),
    ("local t = {'x'} for i = 1, 60 do t = {t, t} end return cjson.encode(t)", "not enough memory"),
    ("cjson.encode_sparse_array(false, 0) return cjson.encode({[2^30] = 1})", "not enough memory"),
    ("return cjson.decode('[' .. string.rep('[],', 1e6) .. '1]')", "not enough memory"),
    ("local s = string.rep('x', 1e6) return cmsgpack.pack({s, s, s, s, s, s, s, s, s, s})",
     "not enough memory"),
    ("local function f() return 1 + f() end f()", "stack overflow"),
    ("local function f() string.gsub('a', 'a', f) end f()", "C stack overflow"),
    ("return string.rep('a', 1e5):match(string.rep('a?', 1e5))", "pattern too complex"),
    ("local t = {} t[1] = t return cjson.encode(t)", "excessive nesting"),
    ("cjson.decode_max_depth(1e9) return cjson.decode(string.rep('[', 3e4))", "too many nested"),
    ("return cmsgpack.unpack(string.rep('\\145', 1e6))", "nest too deeply"),
    ("return cmsgpack.unpack('\\221\\255\\255\\255\\255')", "Missing bytes"),
    ("return unpack({}, -2^31, 2^31 - 1)", "too many results"),
    ("return struct.unpack('bc0', '\\255abc')", "data string too short"),
    ("return struct.pack('i99999999999', 1)", "integral size overflow"),
    ("error(setmetatable({}, {__index = error}))", "unknown error"),
])
def test_excess_is_an_error_that_leaves_the_core_sound(client, source, error):
    client("CONFIG", "SET", "lua-memory-limit", "8mb")
    assert error in client.error("EVAL", source, 0)
    assert client("EVAL", "return #string.rep('x', 2e6)", 0) == 2_000_000


def test_the_parser_survives_a_collection(client):
    source = ("for i = 1, 200 do local n = 0 local f = load(function() n = n + 1 "
              "collectgarbage() return ({'error(', '\"x\")'})[n] end, '=name' .. i) "
              "assert(select(2, pcall(f)) == 'name' .. i .. ':1: x') end return 1")
    assert client("EVAL", source, 0) == 1


def test_loading_a_library_ends_though_each_instruction_is_slow(client):
    source = "#!lua name=slow\nlocal s = ('x'):rep(2e7) while true do s:find('xy', 1, true) end"
    assert "FUNCTION LOAD timeout" in client.error("FUNCTION", "LOAD", source)


def test_a_writer_cannot_fill_the_machine(client):
    limit = client.info("memory")["used_memory"] + (16 << 20)
    client("CONFIG", "SET", "maxmemory", limit, "lua-memory-limit", "16mb")
    source = "local s = ('x'):rep(1e5) for i = 1, 2000 do redis.call('rpush', KEYS[1], s) end"
    assert client.error("EVAL", source, 1, "list").startswith("OOM")
    assert limit < client.info("memory")["used_memory"] < limit + (20 << 20)
