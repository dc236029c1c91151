/* Replacements and guards for the functions of Lua's standard libraries and lua-bitop that are
 * unsafe in a sandbox. The originals would write to a proxy or miss its contents, load bytecode,
 * overflow, keep state between scripts, or loop for a long time without firing the hook. */
#include <limits.h>
#include <math.h>

#include "core/session/script/lua/libraries.h"

enum { SMALL_SORT_MAX = 256 };

/* ---- The base library */

static int guard_writing(lua_State *lua)
{
    library_refuse_frozen(lua, 1);
    return library_call_original(lua);
}

static int guard_reading(lua_State *lua)
{
    if (library_push_frozen(lua, 1))
        lua_replace(lua, 1);
    return library_call_original(lua);
}

/* The upvalues of `pairs` are the original `next` and the guarded one that reads through
 * proxies. */
static int pairs(lua_State *lua)
{
    luaL_checktype(lua, 1, LUA_TTABLE);
    lua_pushvalue(lua, lua_upvalueindex(library_push_frozen(lua, 1) ? 2 : 1));
    lua_pushvalue(lua, 1);
    lua_pushnil(lua);
    return 3;
}

/* As in Redis, pcall returns a command's error as a string instead of a table. */
static int guard_pcall(lua_State *lua)
{
    int count = library_call_original(lua);
    if (!lua_toboolean(lua, 1) && lua_istable(lua, 2)) {
        sandbox_push_slot(lua, WORD_ERR);
        lua_rawget(lua, 2);
        if (lua_isstring(lua, -1))
            lua_replace(lua, 2);
        else
            lua_pop(lua, 1);
    }
    return count;
}

/* The original's count of results can overflow (CVE-2025-46817). */
static int guard_unpack(lua_State *lua)
{
    luaL_checktype(lua, 1, LUA_TTABLE);
    int64_t first = luaL_optint(lua, 2, 1);
    int64_t last = lua_isnoneornil(lua, 3) ? (int)lua_objlen(lua, 1) : luaL_checkint(lua, 3);
    if (last - first >= LUAI_MAXCSTACK)
        sandbox_fail(lua, "too many results to unpack");
    return library_call_original(lua);
}

/* The sandbox controls the garbage collector's settings, so a script's changes are ignored. */
static int guard_collectgarbage(lua_State *lua)
{
    const char *option = luaL_optstring(lua, 1, "collect");
    if (strcmp(option, "stop") == 0 || strcmp(option, "restart") == 0 ||
        strcmp(option, "setpause") == 0 || strcmp(option, "setstepmul") == 0) {
        lua_pushinteger(lua, 0);
        return 1;
    }
    if (strcmp(option, "step") == 0)
        lua_settop(lua, 1);
    sandbox_checkpoint(sandbox_of(lua));
    return library_call_original(lua);
}

/* Returns nil and the error message on top of the stack to the Lua caller. */
static int refuse_loading(lua_State *lua)
{
    lua_pushnil(lua);
    lua_insert(lua, -2);
    return 2;
}

static int compile(lua_State *lua, struct bytes source, const char *chunk_name)
{
    return sandbox_compile(lua, source, chunk_name) ? 1 : refuse_loading(lua);
}

static int load_string(lua_State *lua)
{
    struct bytes source = sandbox_check_bytes(lua, 1);
    return compile(lua, source, luaL_optstring(lua, 2, source.data));
}

/* Implements `load`. It collects all the pieces first, so that no script runs inside the parser. */
static int load_pieces(lua_State *lua)
{
    luaL_checktype(lua, 1, LUA_TFUNCTION);
    const char *chunk_name = luaL_optstring(lua, 2, "=(load)");
    luaL_Buffer source;
    luaL_buffinit(lua, &source);
    for (;;) {
        sandbox_spend(sandbox_of(lua), 10);
        lua_pushvalue(lua, 1);
        if (lua_pcall(lua, 0, 1, 0) != 0)
            return refuse_loading(lua);
        if (!lua_isnil(lua, -1) && !lua_isstring(lua, -1)) {
            lua_pushliteral(lua, "reader function must return a string");
            return refuse_loading(lua);
        }
        if (lua_objlen(lua, -1) == 0)
            break;
        luaL_addvalue(&source);
    }
    lua_pop(lua, 1);
    luaL_pushresult(&source);
    return compile(lua, sandbox_to_bytes(lua, -1), chunk_name);
}

void standard_patch_base(lua_State *lua)
{
    lua_getfield(lua, -1, "next");
    lua_pushvalue(lua, -2);
    library_guard(lua, "next", guard_reading);
    lua_getfield(lua, -1, "next");
    lua_replace(lua, -2);
    lua_pushcclosure(lua, pairs, 2);
    lua_setfield(lua, -2, "pairs");
    library_guard(lua, "rawget", guard_reading);
    library_guard(lua, "rawset", guard_writing);
    library_guard(lua, "setmetatable", guard_writing);
    library_guard(lua, "pcall", guard_pcall);
    library_guard(lua, "unpack", guard_unpack);
    library_guard(lua, "collectgarbage", guard_collectgarbage);
    luaL_register(lua, NULL,
                  (const luaL_Reg[]){{"loadstring", load_string}, {"load", load_pieces}, {0}});
}

/* ---- The table library. Its loops are metered, because a sparse table's length can be a billion
 * and a position can be any number. */

static void move_element(lua_State *lua, struct sandbox *sandbox, int to, int from)
{
    sandbox_spend(sandbox, 2);
    lua_rawgeti(lua, 1, from);
    lua_rawseti(lua, 1, to);
}

static int length_of_list(lua_State *lua)
{
    luaL_checktype(lua, 1, LUA_TTABLE);
    size_t length = lua_objlen(lua, 1);
    luaL_argcheck(lua, length < INT_MAX, 1, "array too big");
    return (int)length;
}

static int table_insert(lua_State *lua)
{
    int end = length_of_list(lua) + 1, position = end;
    library_refuse_frozen(lua, 1);
    if (lua_gettop(lua) == 3) {
        position = luaL_checkint(lua, 2);
        for (struct sandbox *sandbox = sandbox_of(lua); end > position; end--)
            move_element(lua, sandbox, end, end - 1);
    } else if (lua_gettop(lua) != 2) {
        sandbox_fail(lua, "wrong number of arguments to 'insert'");
    }
    lua_rawseti(lua, 1, position);
    return 0;
}

static int table_remove(lua_State *lua)
{
    int last = length_of_list(lua), position = luaL_optint(lua, 2, last);
    if (position < 1 || position > last)
        return 0;
    lua_rawgeti(lua, 1, position);
    for (struct sandbox *sandbox = sandbox_of(lua); position < last; position++)
        move_element(lua, sandbox, position, position + 1);
    lua_pushnil(lua);
    lua_rawseti(lua, 1, last);
    return 1;
}

/* Meters one call of the function in the upvalue. If that is nil, compares the arguments with
 * `<`. */
static int call_metered(lua_State *lua)
{
    sandbox_spend(sandbox_of(lua), 10);
    if (lua_isnil(lua, lua_upvalueindex(1))) {
        lua_pushboolean(lua, lua_lessthan(lua, 1, 2));
        return 1;
    }
    lua_pushvalue(lua, lua_upvalueindex(1));
    lua_insert(lua, 1);
    lua_call(lua, lua_gettop(lua) - 1, 1);
    return 1;
}

/* Only a C callback needs metering here. A Lua callback triggers the instruction hook. */
static int guard_callback(lua_State *lua)
{
    lua_settop(lua, 2);
    if (lua_iscfunction(lua, 2))
        lua_pushcclosure(lua, call_metered, 1);
    return library_call_original(lua);
}

static int guard_sort(lua_State *lua)
{
    lua_settop(lua, 2);
    if (length_of_list(lua) > SMALL_SORT_MAX && lua_isnil(lua, 2)) {
        lua_pushcclosure(lua, call_metered, 1);
        return library_call_original(lua);
    }
    return guard_callback(lua);
}

void standard_patch_table(lua_State *lua)
{
    luaL_register(lua, NULL,
                  (const luaL_Reg[]){{"insert", table_insert}, {"remove", table_remove}, {0}});
    library_guard(lua, "sort", guard_sort);
    library_guard(lua, "foreach", guard_callback);
    library_guard(lua, "foreachi", guard_callback);
}

/* ---- The string library */

static int string_repeat(lua_State *lua)
{
    struct bytes piece = sandbox_check_bytes(lua, 1);
    lua_Integer count = luaL_checkinteger(lua, 2);
    size_t length;
    if (__builtin_mul_overflow(piece.length, (size_t)MAX(count, 0), &length))
        length = SIZE_MAX;
    sandbox_of(lua)->scratch.length = 0;
    char *text = sandbox_extend_scratch(lua, length);
    size_t filled = MIN(piece.length, length);
    memcpy(text, piece.data, filled);
    for (; filled < length; filled *= 2)
        memcpy(text + filled, text, MIN(filled, length - filled));
    lua_pushlstring(lua, text, length);
    return 1;
}

void standard_patch_string(lua_State *lua)
{
    luaL_register(lua, NULL, (const luaL_Reg[]){{"rep", string_repeat}, {0}});
}

/* ---- The math library. Each script starts with a new random seed. */

/* Redis uses the generator of POSIX's lrand48. Its state is the low 48 bits of the sandbox's. */
static lua_Number next_fraction(struct sandbox *sandbox)
{
    sandbox->random.state = sandbox->random.state * 0x5DEECE66D + 0xB;
    return (lua_Number)((sandbox->random.state >> 17 & INT32_MAX) % INT32_MAX) / INT32_MAX;
}

static int math_random(lua_State *lua)
{
    int count = lua_gettop(lua);
    lua_Number fraction = next_fraction(sandbox_of(lua));
    if (count > 2)
        sandbox_fail(lua, "wrong number of arguments");
    if (count > 0) {
        lua_Number low = count == 2 ? trunc(luaL_checknumber(lua, 1)) : 1;
        lua_Number high = trunc(luaL_checknumber(lua, count));
        luaL_argcheck(lua, low <= high, count, "interval is empty");
        fraction = floor(fraction * (high - low + 1)) + low;
    }
    lua_pushnumber(lua, fraction);
    return 1;
}

static int math_randomseed(lua_State *lua)
{
    sandbox_of(lua)->random.state = (uint64_t)luaL_checkinteger(lua, 1) << 16 | 0x330E;
    return 0;
}

void standard_patch_math(lua_State *lua)
{
    luaL_register(
        lua, NULL,
        (const luaL_Reg[]){{"random", math_random}, {"randomseed", math_randomseed}, {0}});
}

/* ---- The bit library */

/* Negating a width of INT32_MIN overflows, and the original then overruns a buffer
 * (CVE-2024-31449). The width is reduced to 32 bits as the library does it, and then clamped. */
static int guard_tohex(lua_State *lua)
{
    if (lua_isnumber(lua, 2)) {
        lua_Number biased = lua_tonumber(lua, 2) + 0x1.8p52;
        uint64_t bits;
        memcpy(&bits, &biased, sizeof bits);
        lua_pushinteger(lua, MAX((int32_t)(uint32_t)bits, -8));
        lua_replace(lua, 2);
    }
    return library_call_original(lua);
}

void standard_patch_bit(lua_State *lua)
{
    library_guard(lua, "tohex", guard_tohex);
}
