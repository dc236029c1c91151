/* Guards around lua-cjson. That library builds its text with malloc, bypassing the sandbox's
 * allocator, counts the length in an int (CVE-2022-24834), and aborts the process if the buffer
 * cannot grow. It is therefore only given input whose result is known to fit. Its settings are
 * reset after each script. */
#include <math.h>

#include "core/session/script/lua/libraries.h"

#define TEXT_BYTES_MAX ((size_t)(512 * MIB))

enum {
    DEFAULT_DEPTH = 1000,
    DEFAULT_SPARSE_RATIO = 2,
    DEFAULT_SPARSE_SAFE = 10,
    DEFAULT_PRECISION = 14,
    ESCAPE_BYTES = 6, /* the encoder reserves room for \u00XX for each byte */
    SCALAR_BYTES = 32,
    NULL_BYTES = 5,
    TABLE_BYTES = 128, /* generous sizes of a decoded table and of each element */
    ELEMENT_BYTES = 96,
    BUFFER_BYTES_KEPT = 256 * 1024,
};

struct estimate {
    lua_State *lua;
    struct sandbox *sandbox;
    size_t bytes, bytes_max;
};

static void add_bytes(struct estimate *estimate, size_t bytes)
{
    estimate->bytes += bytes;
    if (estimate->bytes > estimate->bytes_max)
        sandbox_fail(estimate->lua, "not enough memory");
}

static void add_table(struct estimate *estimate, int depth);

static void add_value(struct estimate *estimate, int index, int depth)
{
    int type = lua_type(estimate->lua, index);
    size_t length = type == LUA_TSTRING ? lua_objlen(estimate->lua, index) : 0;
    add_bytes(estimate, SCALAR_BYTES + ESCAPE_BYTES * length);
    if (type == LUA_TTABLE && index == -1)
        add_table(estimate, depth + 1);
}

/* Adds a table's size. The encoder writes the gaps in an array as nulls, unless the table is too
 * sparse to count as an array. */
static void add_table(struct estimate *estimate, int depth)
{
    lua_State *lua = estimate->lua;
    const struct json_settings *settings = &estimate->sandbox->json;
    if (depth > settings->depth_max || !lua_checkstack(lua, 4))
        sandbox_fail(lua, "Cannot serialise, excessive nesting (%d)", depth);
    double count = 0, last = 0;
    bool is_array = true;
    for (lua_pushnil(lua); lua_next(lua, -2); lua_pop(lua, 1)) {
        sandbox_spend(estimate->sandbox, 4);
        double key = lua_type(lua, -2) == LUA_TNUMBER ? lua_tonumber(lua, -2) : 0;
        is_array = is_array && key >= 1 && floor(key) == key;
        last = MAX(last, key);
        count++;
        add_value(estimate, -2, depth);
        add_value(estimate, -1, depth);
    }
    if (!is_array)
        return;
    /* Such an index would overflow in the encoder, which would then drop elements. */
    if (last > INT32_MAX)
        sandbox_fail(lua, "Cannot serialise table: excessively sparse array");
    double dense_max = count * settings->sparse_ratio;
    if (dense_max == 0 || dense_max > INT32_MAX || last <= dense_max ||
        last <= settings->sparse_safe)
        add_bytes(estimate, NULL_BYTES * (size_t)last);
}

static size_t room_left(const struct sandbox *sandbox)
{
    size_t limit = sandbox_limit_bytes();
    return limit - MIN(sandbox->pool->used_bytes, limit);
}

static int guard_encode(lua_State *lua)
{
    struct sandbox *sandbox = sandbox_of(lua);
    struct estimate estimate = {.lua = lua,
                                .sandbox = sandbox,
                                .bytes = 0,
                                .bytes_max = MIN(room_left(sandbox), TEXT_BYTES_MAX)};
    if (lua_gettop(lua) == 1)
        add_value(&estimate, -1, 0);
    sandbox->json.need_reset |= estimate.bytes > BUFFER_BYTES_KEPT;
    return library_call_original(lua);
}

static size_t decoded_bytes_max(struct bytes text)
{
    size_t bytes = text.length;
    for (size_t i = 0; i < text.length; i++) {
        char letter = text.data[i];
        bytes += letter == '[' || letter == '{' ? TABLE_BYTES : letter == ',' ? ELEMENT_BYTES : 0;
    }
    return bytes;
}

/* The decoder leaks its buffer on any error that it does not raise itself. The input is therefore
 * either refused in advance, or decoded with the memory limit lifted. */
static int guard_decode(lua_State *lua)
{
    struct sandbox *sandbox = sandbox_of(lua);
    luaL_argcheck(lua, lua_gettop(lua) == 1, 1, "expected 1 argument");
    struct bytes text = sandbox_check_bytes(lua, 1);
    if (text.length > TEXT_BYTES_MAX || (text.length * TABLE_BYTES > room_left(sandbox) &&
                                         decoded_bytes_max(text) > room_left(sandbox)))
        sandbox_fail(lua, "not enough memory");
    sandbox_spend(sandbox, text.length);
    lua_pushvalue(lua, LIBRARY_ORIGINAL);
    lua_insert(lua, 1);
    sandbox->is_exempt = true;
    bool is_decoded = sandbox_call_shielded(lua, 1, text);
    sandbox->is_exempt = false;
    if (!is_decoded)
        sandbox_fail(lua, "%s", lua_tostring(lua, -1));
    return 1;
}

/* Each cjson setter returns the values now in effect, which the guards below record. */
static int guard_setting(lua_State *lua)
{
    sandbox_of(lua)->json.need_reset = true;
    return library_call_original(lua);
}

static int guard_depth(lua_State *lua)
{
    int count = guard_setting(lua);
    sandbox_of(lua)->json.depth_max = (int)lua_tointeger(lua, -1);
    return count;
}

/* A call that fails halfway may have changed some settings, so assume the worst until it
 * returns. */
static int guard_sparse_array(lua_State *lua)
{
    struct json_settings *settings = &sandbox_of(lua)->json;
    settings->sparse_ratio = 0;
    int count = guard_setting(lua);
    settings->sparse_ratio = (int)lua_tointeger(lua, -2);
    settings->sparse_safe = (int)lua_tointeger(lua, -1);
    return count;
}

/* Ignores attempts to turn encode_keep_buffer off. Without it, an interrupted encoder would leak
 * its buffer. */
static int keep_buffer(lua_State *lua)
{
    lua_pushboolean(lua, true);
    return 1;
}

static int same_module(lua_State *lua)
{
    lua_getglobal(lua, "cjson");
    return 1;
}

static void set_number(lua_State *lua, const char *name, int value)
{
    lua_getfield(lua, -1, name);
    lua_pushinteger(lua, value);
    lua_call(lua, 1, 0);
}

static void set_switch(lua_State *lua, const char *name, bool on)
{
    lua_getfield(lua, -1, name);
    lua_pushboolean(lua, on);
    lua_call(lua, 1, 0);
}

static const struct json_settings defaults = {.depth_max = DEFAULT_DEPTH,
                                              .sparse_ratio = DEFAULT_SPARSE_RATIO,
                                              .sparse_safe = DEFAULT_SPARSE_SAFE};

void json_reset(lua_State *lua)
{
    sandbox_push_slot(lua, SLOT_JSON);
    lua_getfield(lua, -1, "encode_sparse_array");
    lua_pushboolean(lua, false);
    lua_pushinteger(lua, DEFAULT_SPARSE_RATIO);
    lua_pushinteger(lua, DEFAULT_SPARSE_SAFE);
    lua_call(lua, 3, 0);
    set_number(lua, "encode_max_depth", DEFAULT_DEPTH);
    set_number(lua, "decode_max_depth", DEFAULT_DEPTH);
    set_number(lua, "encode_number_precision", DEFAULT_PRECISION);
    set_switch(lua, "encode_invalid_numbers", false);
    set_switch(lua, "decode_invalid_numbers", true);
    set_switch(lua, "encode_keep_buffer", false); /* this frees the buffer */
    set_switch(lua, "encode_keep_buffer", true);
    lua_pop(lua, 1);
    sandbox_of(lua)->json = defaults;
}

void json_patch(lua_State *lua)
{
    lua_newtable(lua);
    for (lua_pushnil(lua); lua_next(lua, -3);) {
        lua_pushvalue(lua, -2);
        lua_insert(lua, -2);
        lua_rawset(lua, -4);
    }
    lua_rawseti(lua, LUA_REGISTRYINDEX, SLOT_JSON);
    sandbox_of(lua)->json = defaults;

    library_guard(lua, "encode", guard_encode);
    library_guard(lua, "decode", guard_decode);
    library_guard(lua, "encode_max_depth", guard_depth);
    library_guard(lua, "encode_sparse_array", guard_sparse_array);
    library_guard(lua, "decode_max_depth", guard_setting);
    library_guard(lua, "encode_number_precision", guard_setting);
    library_guard(lua, "encode_invalid_numbers", guard_setting);
    library_guard(lua, "decode_invalid_numbers", guard_setting);
    luaL_register(
        lua, NULL,
        (const luaL_Reg[]){{"encode_keep_buffer", keep_buffer}, {"new", same_module}, {0}});
}
