/* Redis's conversions between replies and Lua values. Both may throw. */
#pragma once

#include "core/engine/reply.h"
#include "core/session/script/sandbox.h"

/* Pushes one whole reply, which this server has written. */
void convert_push_reply(lua_State *lua, struct bytes encoded);
/* Pushes {word = text}, as for an error or a status. */
void convert_push_wrapped(lua_State *lua, enum sandbox_slot word, struct bytes text);

/* Writes the value on top of the stack. `script_protocol` is what redis.setresp has chosen. */
void convert_reply_value(lua_State *lua, struct reply *reply, int script_protocol);
