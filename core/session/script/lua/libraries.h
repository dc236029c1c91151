/* The libraries that scripts see, and the means of freezing and guarding them. */
#pragma once

#include "core/session/script/sandbox.h"

/* Makes the globals. */
void libraries_open(lua_State *lua);

/* Replaces the table on top of the stack by its read-only proxy. */
void library_freeze(lua_State *lua);
/* If that is a proxy, pushes the table behind it, which no script may get hold of. */
bool library_push_frozen(lua_State *lua, int index);
void library_refuse_frozen(lua_State *lua, int index);
/* Makes it an error to read what the table on top of the stack lacks. */
void library_make_strict(lua_State *lua);

/* Replaces a C function in the table on top of the stack. The guard checks the arguments, and then
 * passes the call on with library_call_original. */
void library_guard(lua_State *lua, const char *name, lua_CFunction guard);
int library_call_original(lua_State *lua);
#define LIBRARY_ORIGINAL lua_upvalueindex(2)

/* These mend or extend the table on top of the stack. */
void standard_mend_base(lua_State *lua);
void standard_mend_table(lua_State *lua);
void standard_mend_string(lua_State *lua);
void standard_mend_math(lua_State *lua);
void standard_mend_bit(lua_State *lua);
void pattern_add_functions(lua_State *lua);
void json_mend(lua_State *lua);
void msgpack_add_functions(lua_State *lua);
void struct_add_functions(lua_State *lua);
void api_add_functions(lua_State *lua);
/* The part of `redis` that a library also has while it loads. */
void api_add_basics(lua_State *lua);

/* Puts cjson's settings back as they were at first. */
void json_reset(lua_State *lua);
