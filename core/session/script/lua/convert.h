/* Converts between RESP replies and Lua values by Redis's rules. Both directions may raise a Lua
 * error. */
#pragma once

#include "core/engine/reply.h"
#include "core/session/script/sandbox.h"

/* Pushes one complete reply. The reply is not validated, so this server must have written it. */
void convert_push_reply(lua_State *lua, struct bytes encoded);
/* Pushes the table {word = text}, which is how Lua represents an error or a status reply. */
void convert_push_wrapped(lua_State *lua, enum sandbox_slot word, struct bytes text);

/* Writes the value on top of the stack as a reply. `script_protocol` is the version chosen with
 * redis.setresp. */
void convert_reply_value(lua_State *lua, struct reply *reply, int script_protocol);
