/* The Lua libraries that scripts can use, and helpers that make them read-only and guard their
 * functions. */
#pragma once

#include "core/session/script/sandbox.h"

/* Opens the libraries and builds the read-only global table. */
void libraries_open(lua_State *lua);

/* Replaces the table on top of the stack by its read-only proxy. */
void library_freeze(lua_State *lua);
/* If the value at `index` is a read-only proxy, pushes the table behind it and returns true. That
 * table must never be exposed to a script. */
bool library_push_frozen(lua_State *lua, int index);
void library_refuse_frozen(lua_State *lua, int index);
/* Makes it an error to read a missing field of the table on top of the stack. */
void library_make_strict(lua_State *lua);

/* Replaces a C function in the table on top of the stack with a guard. The guard checks the
 * arguments, and then forwards the call with library_call_original. */
void library_guard(lua_State *lua, const char *name, lua_CFunction guard);
int library_call_original(lua_State *lua);
#define LIBRARY_ORIGINAL lua_upvalueindex(2)

/* These functions patch or extend the library table on top of the stack. */
void standard_patch_base(lua_State *lua);
void standard_patch_table(lua_State *lua);
void standard_patch_string(lua_State *lua);
void standard_patch_math(lua_State *lua);
void standard_patch_bit(lua_State *lua);
void pattern_add_functions(lua_State *lua);
void json_patch(lua_State *lua);
void msgpack_add_functions(lua_State *lua);
void struct_add_functions(lua_State *lua);
void api_add_functions(lua_State *lua);
/* Adds the part of `redis` that is also available while a function library loads. */
void api_add_basics(lua_State *lua);

/* Restores cjson's default settings. */
void json_reset(lua_State *lua);
