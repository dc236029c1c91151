#include "core/session/script/lua/convert.h"

#include <stdlib.h>

#include "core/base/resp_encode.h"

enum { DEPTH_MAX = 1000, VERBATIM_FORMAT_BYTES = 3 };

/* ---- Converting RESP replies to Lua values */

/* Replaces the value on top of the stack with the table {word = value}. */
static void wrap(lua_State *lua, enum sandbox_slot word)
{
    lua_createtable(lua, 0, 1);
    sandbox_push_slot(lua, word);
    lua_pushvalue(lua, -3);
    lua_rawset(lua, -3);
    lua_replace(lua, -2);
}

void convert_push_wrapped(lua_State *lua, enum sandbox_slot word, struct bytes text)
{
    sandbox_push_bytes(lua, text);
    wrap(lua, word);
}

static int64_t number_of(struct bytes line)
{
    bool is_negative = line.data[0] == '-';
    uint64_t magnitude = 0;
    for (size_t i = is_negative; i < line.length; i++)
        magnitude = magnitude * 10 + (uint64_t)(line.data[i] - '0');
    return (int64_t)(is_negative ? -magnitude : magnitude);
}

static const char *push_value(lua_State *lua, const char *at);

static const char *push_aggregate(lua_State *lua, char kind, int count, const char *at)
{
    luaL_checkstack(lua, 8, "the reply nests too deeply");
    bool is_list = kind != AS_MAP && kind != AS_SET;
    lua_createtable(lua, is_list ? count : 0, 0);
    struct sandbox *sandbox = sandbox_of(lua);
    for (int i = 1; i <= count; i++) {
        sandbox_spend(sandbox, 4); /* an already interned string is not metered by the allocator */
        at = push_value(lua, at);
        if (is_list) {
            lua_rawseti(lua, -2, i);
            continue;
        }
        if (kind == AS_MAP)
            at = push_value(lua, at);
        else
            lua_pushboolean(lua, true);
        lua_rawset(lua, -3);
    }
    if (!is_list)
        wrap(lua, kind == AS_MAP ? WORD_MAP : WORD_SET);
    return at;
}

static void push_verbatim(lua_State *lua, struct bytes text)
{
    lua_createtable(lua, 0, 2);
    lua_pushlstring(lua, text.data, VERBATIM_FORMAT_BYTES);
    lua_setfield(lua, -2, "format");
    lua_pushlstring(lua, text.data + VERBATIM_FORMAT_BYTES + 1,
                    text.length - VERBATIM_FORMAT_BYTES - 1);
    lua_setfield(lua, -2, "string");
    wrap(lua, WORD_VERBATIM_STRING);
}

/* Pushes the RESP value that starts at `at`, and returns the start of the next value. */
static const char *push_value(lua_State *lua, const char *at)
{
    char kind = *at++;
    struct bytes line = {at, 0};
    while (line.data[line.length] != '\r')
        line.length++;
    at += line.length + 2;
    if (kind == ':') {
        lua_pushnumber(lua, (lua_Number)number_of(line));
    } else if (kind == '+' || kind == '-' || kind == '(') {
        convert_push_wrapped(lua,
                             kind == '+'   ? WORD_OK
                             : kind == '-' ? WORD_ERR
                                           : WORD_BIG_NUMBER,
                             line);
    } else if (kind == '_') {
        lua_pushnil(lua);
    } else if (kind == ',') {
        lua_pushnumber(lua, strtod(line.data, NULL));
        wrap(lua, WORD_DOUBLE);
    } else if (kind == '#' || line.data[0] == '-') { /* a boolean, or a RESP2 null */
        lua_pushboolean(lua, line.data[0] == 't');
    } else if (kind == '$' || kind == '=') {
        struct bytes text = {at, (size_t)number_of(line)};
        (kind == '$' ? sandbox_push_bytes : push_verbatim)(lua, text);
        at += text.length + 2;
    } else {
        at = push_aggregate(lua, kind, (int)number_of(line), at);
    }
    return at;
}

void convert_push_reply(lua_State *lua, struct bytes encoded)
{
    push_value(lua, encoded.data);
}

/* ---- Converting Lua values to RESP replies. Tables are read raw, so no script code runs. */

struct conversion {
    lua_State *lua;
    struct sandbox *sandbox;
    struct reply *reply;
    int script_protocol;
};

static void reply_value(const struct conversion *conversion, int depth);

/* Appends the text as one RESP line, replacing its line breaks with spaces. */
static void append_on_one_line(struct reply *reply, struct bytes text)
{
    size_t start = reply_mark(reply);
    reply_raw(reply, text);
    for (size_t i = start; i < reply->text.length; i++)
        if (reply->text.data[i] == '\r' || reply->text.data[i] == '\n')
            reply->text.data[i] = ' ';
    reply_raw(reply, BYTES("\r\n"));
}

static void append_header(struct reply *reply, char marker, size_t length)
{
    char header[ENCODED_HEADER_MAX];
    const char *end = encode_header(header, marker, (int64_t)length);
    reply_raw(reply, (struct bytes){header, (size_t)(end - header)});
}

static void reply_line(struct reply *reply, enum sandbox_slot word, struct bytes text)
{
    if (word == WORD_BIG_NUMBER && reply->protocol == 2)
        append_header(reply, '$', text.length);
    else
        reply_raw(reply, word == WORD_OK ? BYTES("+") : word == WORD_ERR ? BYTES("-") : BYTES("("));
    if (word != WORD_BIG_NUMBER)
        text.length = strlen(text.data);
    while (word == WORD_ERR && text.length && strchr("\r\n", text.data[text.length - 1]))
        text.length--;
    append_on_one_line(reply, text);
}

/* Returns a string field of the table on top of the stack. It is valid as long as the table is. */
static struct bytes string_field(lua_State *lua, const char *name)
{
    lua_pushstring(lua, name);
    lua_rawget(lua, -2);
    struct bytes text =
        lua_type(lua, -1) == LUA_TSTRING ? sandbox_to_bytes(lua, -1) : (struct bytes){0};
    lua_pop(lua, 1);
    return text;
}

static bool reply_verbatim_table(lua_State *lua, struct reply *reply)
{
    const char *format = string_field(lua, "format").data;
    struct bytes text = string_field(lua, "string");
    if (!format || !text.data)
        return false;
    char prefix[] = "   :";
    memcpy(prefix, format, strnlen(format, VERBATIM_FORMAT_BYTES));
    if (reply->protocol == 2) {
        reply_bulk(reply, text);
        return true;
    }
    append_header(reply, '=', strlen(prefix) + text.length);
    reply_raw(reply, bytes_of(prefix));
    reply_raw(reply, text);
    reply_raw(reply, BYTES("\r\n"));
    return true;
}

/* Writes a map or a set. Between counting and writing the pairs, only a verbatim string allocates,
 * but the garbage collection that this may trigger could empty a weak table. Any missing elements
 * are therefore written as nulls. */
static void reply_pairs(const struct conversion *conversion, enum aggregate kind, int depth)
{
    lua_State *lua = conversion->lua;
    int top = lua_gettop(lua);
    size_t count = 0;
    for (lua_pushnil(lua); lua_next(lua, top); lua_pop(lua, 1))
        count++;
    reply_aggregate(conversion->reply, kind, count);
    for (lua_pushnil(lua); lua_next(lua, top); lua_pop(lua, 1), count--) {
        lua_pushvalue(lua, -2);
        reply_value(conversion, depth);
        lua_pop(lua, 1);
        if (kind == AS_MAP)
            reply_value(conversion, depth);
    }
    for (count *= kind == AS_MAP ? 2 : 1; count > 0; count--)
        reply_null(conversion->reply);
}

/* Writes the field named by `word`, whose value is on top of the stack. Returns false if the value
 * has the wrong type for that field. */
static bool reply_field(const struct conversion *conversion, enum sandbox_slot word, int depth)
{
    lua_State *lua = conversion->lua;
    int type = lua_type(lua, -1);
    if (type == LUA_TSTRING && (word == WORD_ERR || word == WORD_OK || word == WORD_BIG_NUMBER))
        reply_line(conversion->reply, word, sandbox_to_bytes(lua, -1));
    else if (type == LUA_TNUMBER && word == WORD_DOUBLE)
        reply_double(conversion->reply, lua_tonumber(lua, -1));
    else if (type == LUA_TTABLE && (word == WORD_MAP || word == WORD_SET))
        reply_pairs(conversion, word == WORD_MAP ? AS_MAP : AS_SET, depth);
    else
        return type == LUA_TTABLE && word == WORD_VERBATIM_STRING &&
               reply_verbatim_table(lua, conversion->reply);
    return true;
}

static void reply_table(const struct conversion *conversion, int depth)
{
    lua_State *lua = conversion->lua;
    if (depth > DEPTH_MAX || !lua_checkstack(lua, 8)) {
        reply_error(conversion->reply, "ERR reached lua stack limit");
        return;
    }
    for (enum sandbox_slot word = WORD_ERR; word <= WORD_SET; word++) {
        sandbox_push_slot(lua, word);
        lua_rawget(lua, -2);
        bool is_done = reply_field(conversion, word, depth);
        lua_pop(lua, 1);
        if (is_done)
            return;
    }
    int count = 0;
    for (; lua_rawgeti(lua, -1, count + 1), !lua_isnil(lua, -1); count++)
        lua_pop(lua, 1);
    lua_pop(lua, 1);
    reply_array(conversion->reply, (size_t)count);
    for (int i = 1; i <= count; i++) {
        lua_rawgeti(lua, -1, i);
        reply_value(conversion, depth);
        lua_pop(lua, 1);
    }
}

static void reply_value(const struct conversion *conversion, int depth)
{
    lua_State *lua = conversion->lua;
    struct reply *reply = conversion->reply;
    if (unlikely(reply_has_failed(reply)))
        return;
    sandbox_spend(conversion->sandbox, 4);
    int type = lua_type(lua, -1);
    if (type == LUA_TNUMBER) {
        double number = lua_tonumber(lua, -1);
        reply_integer(reply, number >= -0x1p63 && number < 0x1p63 ? (int64_t)number : INT64_MIN);
    } else if (type == LUA_TSTRING) {
        reply_bulk(reply, sandbox_to_bytes(lua, -1));
    } else if (type == LUA_TTABLE) {
        reply_table(conversion, depth + 1);
    } else if (type == LUA_TBOOLEAN && conversion->script_protocol == 3) {
        reply_boolean(reply, lua_toboolean(lua, -1));
    } else if (type == LUA_TBOOLEAN && lua_toboolean(lua, -1)) {
        reply_integer(reply, 1);
    } else {
        reply_null(reply);
    }
}

void convert_reply_value(lua_State *lua, struct reply *reply, int script_protocol)
{
    reply_value(&(struct conversion){.lua = lua,
                                     .sandbox = sandbox_of(lua),
                                     .reply = reply,
                                     .script_protocol = script_protocol},
                0);
}
