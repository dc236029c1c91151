#include "core/session/script/lua/libraries.h"

#include <lua-bitop.h>
#include <lua-cjson.h>
#include <lualib.h>

#include "core/runtime/host.h"

/* Element 1 of every proxy's metatable points to this marker. A script cannot create such a
 * value. */
static char proxy_mark;

static int refuse_change(lua_State *lua)
{
    sandbox_fail(lua, "Attempt to modify a readonly table");
}

void library_freeze(lua_State *lua)
{
    lua_newtable(lua);
    lua_createtable(lua, 1, 3);
    lua_pushlightuserdata(lua, &proxy_mark);
    lua_rawseti(lua, -2, 1);
    lua_pushvalue(lua, -3);
    lua_setfield(lua, -2, "__index");
    lua_pushcfunction(lua, refuse_change);
    lua_setfield(lua, -2, "__newindex");
    sandbox_push_slot(lua, SLOT_NO_METATABLE);
    if (lua_isnil(lua, -1)) { /* true only for the proxy that hides every proxy's metatable */
        lua_pop(lua, 1);
        lua_pushvalue(lua, -2);
    }
    lua_setfield(lua, -2, "__metatable");
    lua_setmetatable(lua, -2);
    lua_replace(lua, -2);
}

bool library_push_frozen(lua_State *lua, int index)
{
    if (likely(!lua_getmetatable(lua, index)))
        return false;
    lua_rawgeti(lua, -1, 1);
    bool is_frozen = lua_touserdata(lua, -1) == &proxy_mark;
    lua_pop(lua, is_frozen ? 1 : 2);
    if (is_frozen) {
        lua_getfield(lua, -1, "__index");
        lua_replace(lua, -2);
    }
    return is_frozen;
}

void library_refuse_frozen(lua_State *lua, int index)
{
    if (library_push_frozen(lua, index))
        refuse_change(lua);
}

static int refuse_missing(lua_State *lua)
{
    sandbox_fail(lua, "Script attempted to access nonexistent global variable '%s'",
                 lua_isstring(lua, 2) ? lua_tostring(lua, 2) : luaL_typename(lua, 2));
}

void library_make_strict(lua_State *lua)
{
    lua_createtable(lua, 0, 1);
    lua_pushcfunction(lua, refuse_missing);
    lua_setfield(lua, -2, "__index");
    lua_setmetatable(lua, -2);
}

/* The original function runs in the guard's stack frame. The guard therefore has the original's
 * upvalue as its own first one, and errors show the right function name. */
void library_guard(lua_State *lua, const char *name, lua_CFunction guard)
{
    lua_getfield(lua, -1, name);
    if (!lua_getupvalue(lua, -1, 1))
        lua_pushnil(lua);
    lua_insert(lua, -2);
    lua_pushcclosure(lua, guard, 2);
    lua_setfield(lua, -2, name);
}

int library_call_original(lua_State *lua)
{
    return lua_tocfunction(lua, LIBRARY_ORIGINAL)(lua);
}

static void patch_string(lua_State *lua)
{
    standard_patch_string(lua);
    pattern_add_functions(lua);
}

static int open_empty(lua_State *lua)
{
    lua_newtable(lua);
    return 1;
}

static int open_coroutine(lua_State *lua)
{
    lua_getglobal(lua, "coroutine");
    return 1;
}

/* lua-bitop's open function sets the global, but its return value cannot be relied on. */
static int open_bit(lua_State *lua)
{
    luaopen_bit(lua);
    lua_getglobal(lua, "bit");
    return 1;
}

/* A polling core never blocks, so elapsed time stands for the CPU time that Lua's clock gives. The
 * process's CPU time would include the other cores. */
static int read_clock(lua_State *lua)
{
    lua_pushnumber(lua, (lua_Number)host.monotonic_ns() / NS_PER_S);
    return 1;
}

static void add_clock(lua_State *lua)
{
    lua_pushcfunction(lua, read_clock);
    lua_setfield(lua, -2, "clock");
}

static const struct {
    const char *name;
    lua_CFunction open;
    void (*patch)(lua_State *lua);
} libraries[] = {
    {.name = "coroutine", .open = open_coroutine, .patch = NULL},
    {.name = "table", .open = luaopen_table, .patch = standard_patch_table},
    {.name = "string", .open = luaopen_string, .patch = patch_string},
    {.name = "math", .open = luaopen_math, .patch = standard_patch_math},
    {.name = "os", .open = open_empty, .patch = add_clock},
    {.name = "bit", .open = open_bit, .patch = standard_patch_bit},
    {.name = "cjson", .open = luaopen_cjson, .patch = json_patch},
    {.name = "cmsgpack", .open = open_empty, .patch = msgpack_add_functions},
    {.name = "struct", .open = open_empty, .patch = struct_add_functions},
    {.name = "redis", .open = open_empty, .patch = api_add_functions},
};

static const char *const base_names[] = {
    "_VERSION", "assert", "collectgarbage", "error",  "gcinfo",       "getmetatable",
    "ipairs",   "load",   "loadstring",     "next",   "pairs",        "pcall",
    "rawequal", "rawget", "rawset",         "select", "setmetatable", "tonumber",
    "tostring", "type",   "unpack",         "xpcall"};

/* Strings look their methods up in the real string table, but getmetatable("") leads only to the
 * proxy. */
static void hide_string_metatable(lua_State *lua, int globals)
{
    lua_pushliteral(lua, "");
    lua_getmetatable(lua, -1);
    lua_createtable(lua, 0, 1);
    lua_getfield(lua, globals, "string");
    lua_setfield(lua, -2, "__index");
    library_freeze(lua);
    lua_setfield(lua, -2, "__metatable");
    lua_pop(lua, 2);
}

/* The libraries open into Lua's own globals. Only the listed names are copied to the globals that
 * scripts see. */
void libraries_open(lua_State *lua)
{
    lua_newtable(lua);
    library_freeze(lua);
    lua_rawseti(lua, LUA_REGISTRYINDEX, SLOT_NO_METATABLE);
    lua_pushcfunction(lua, luaopen_base);
    lua_call(lua, 0, 0);

    lua_createtable(lua, 0, 64);
    int globals = lua_gettop(lua);
    for (size_t i = 0; i < ARRAY_COUNT(base_names); i++) {
        lua_getglobal(lua, base_names[i]);
        lua_setfield(lua, globals, base_names[i]);
    }
    standard_patch_base(lua);
    for (size_t i = 0; i < ARRAY_COUNT(libraries); i++) {
        lua_pushcfunction(lua, libraries[i].open);
        lua_call(lua, 0, 1);
        if (libraries[i].patch)
            libraries[i].patch(lua);
        library_freeze(lua);
        lua_setfield(lua, globals, libraries[i].name);
    }
    lua_getfield(lua, globals, "redis");
    lua_setfield(lua, globals, "server"); /* Valkey's name for it */
    hide_string_metatable(lua, globals);
    library_make_strict(lua);
    lua_pushvalue(lua, globals);
    lua_rawseti(lua, LUA_REGISTRYINDEX, SLOT_GLOBALS);
    lua_pushvalue(lua, globals);
    library_freeze(lua);
    lua_pushvalue(lua, -1);
    lua_setfield(lua, globals, "_G");
    lua_replace(lua, LUA_GLOBALSINDEX);
    lua_pop(lua, 1);
}
