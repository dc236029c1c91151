/* The cmsgpack library: MessagePack encoding compatible with Redis's scripts. Strings are encoded
 * as `str`, and a table whose keys are exactly 1 to n as an array. A value that has no encoding, or
 * is nested more than 16 tables deep, becomes nil. */
#include <float.h>
#include <math.h>

#include "core/session/script/lua/libraries.h"

enum { PACK_DEPTH_MAX = 16, UNPACK_DEPTH_MAX = 1000 };

/* The first tag of each family. Each following tag in a family has a field twice as wide. */
enum tag {
    TAG_SHORT_MAP = 0x80,
    TAG_SHORT_ARRAY = 0x90,
    TAG_SHORT_STRING = 0xa0,
    TAG_NIL = 0xc0,
    TAG_FALSE = 0xc2,
    TAG_TRUE = 0xc3,
    TAG_FLOAT = 0xca,
    TAG_DOUBLE = 0xcb,
    TAG_UNSIGNED_8 = 0xcc,
    TAG_SIGNED_8 = 0xd0,
    TAG_STRING_8 = 0xd9,
    TAG_ARRAY_16 = 0xdc,
    TAG_MAP_16 = 0xde,
    TAG_SHORT_NEGATIVE = 0xe0,
};

/* ---- Packing, into the scratch buffer */

static void put(lua_State *lua, unsigned tag, uint64_t field, size_t field_bytes)
{
    char *out = sandbox_extend_scratch(lua, 1 + field_bytes);
    out[0] = (char)tag;
    for (; field_bytes > 0; field >>= 8)
        out[field_bytes--] = (char)field;
}

/* Writes `field` in the narrowest width, of at least `bytes`, that can hold `magnitude`. */
static void put_sized(lua_State *lua, unsigned tag, size_t bytes, uint64_t field,
                      uint64_t magnitude)
{
    for (; bytes < 8 && magnitude >> 8 * bytes; bytes *= 2)
        tag++;
    put(lua, tag, field, bytes);
}

static void pack_number(lua_State *lua, double number)
{
    if (number >= -0x1p63 && number < 0x1p63 && floor(number) == number) {
        int64_t integer = (int64_t)number;
        if (integer >= -32 && integer < 128)
            put(lua, (uint8_t)integer, 0, 0);
        else if (integer > 0)
            put_sized(lua, TAG_UNSIGNED_8, 1, (uint64_t)integer, (uint64_t)integer);
        else
            put_sized(lua, TAG_SIGNED_8, 1, (uint64_t)integer, ~(uint64_t)integer << 1);
        return;
    }
    union {
        float number;
        uint32_t bits;
    } narrow = {fabs(number) <= FLT_MAX || isinf(number) ? (float)number : 0};
    union {
        double number;
        uint64_t bits;
    } wide = {number};
    if (narrow.number == number)
        put(lua, TAG_FLOAT, narrow.bits, sizeof narrow);
    else
        put(lua, TAG_DOUBLE, wide.bits, sizeof wide);
}

static void pack_string(lua_State *lua, struct bytes text)
{
    if (text.length < 32)
        put(lua, TAG_SHORT_STRING | (unsigned)text.length, 0, 0);
    else
        put_sized(lua, TAG_STRING_8, 1, text.length, text.length);
    memcpy(sandbox_extend_scratch(lua, text.length), text.data, text.length);
}

static void pack_value(lua_State *lua, int index, int depth);

static void pack_table(lua_State *lua, int table, int depth)
{
    luaL_checkstack(lua, 3, "tables nest too deeply");
    size_t count = 0;
    double last = 0;
    bool is_array = true;
    for (lua_pushnil(lua); lua_next(lua, table); lua_pop(lua, 1)) {
        double key = lua_type(lua, -2) == LUA_TNUMBER ? lua_tonumber(lua, -2) : 0;
        is_array = is_array && key >= 1 && floor(key) == key;
        last = MAX(last, key);
        count++;
    }
    is_array = is_array && last == (double)count;
    if (count < 16)
        put(lua, (is_array ? TAG_SHORT_ARRAY : TAG_SHORT_MAP) | (unsigned)count, 0, 0);
    else
        put_sized(lua, is_array ? TAG_ARRAY_16 : TAG_MAP_16, 2, count, count);

    int top = lua_gettop(lua);
    for (size_t i = 1; is_array && i <= count; i++) {
        lua_rawgeti(lua, table, (int)i);
        pack_value(lua, top + 1, depth);
        lua_pop(lua, 1);
    }
    for (lua_pushnil(lua); !is_array && lua_next(lua, table); lua_pop(lua, 1)) {
        pack_value(lua, top + 1, depth);
        pack_value(lua, top + 2, depth);
    }
    lua_settop(lua, top);
}

static void pack_value(lua_State *lua, int index, int depth)
{
    sandbox_spend(sandbox_of(lua), 4);
    int type = lua_type(lua, index);
    if (type == LUA_TSTRING)
        pack_string(lua, sandbox_to_bytes(lua, index));
    else if (type == LUA_TNUMBER)
        pack_number(lua, lua_tonumber(lua, index));
    else if (type == LUA_TBOOLEAN)
        put(lua, lua_toboolean(lua, index) ? TAG_TRUE : TAG_FALSE, 0, 0);
    else if (type == LUA_TTABLE && depth < PACK_DEPTH_MAX)
        pack_table(lua, index, depth + 1);
    else
        put(lua, TAG_NIL, 0, 0);
}

static int pack(lua_State *lua)
{
    int count = lua_gettop(lua);
    luaL_argcheck(lua, count > 0, 0, "MessagePack pack needs input.");
    struct buffer *scratch = &sandbox_of(lua)->scratch;
    scratch->length = 0;
    for (int argument = 1; argument <= count; argument++)
        pack_value(lua, argument, 0);
    sandbox_push_bytes(lua, buffer_bytes(scratch));
    return 1;
}

/* ---- Unpacking */

static struct bytes take(lua_State *lua, struct bytes *input, uint64_t length)
{
    if (length > input->length)
        sandbox_fail(lua, "Missing bytes in input.");
    *input = (struct bytes){input->data + length, input->length - length};
    return (struct bytes){input->data - length, length};
}

static uint64_t take_field(lua_State *lua, struct bytes *input, unsigned bytes)
{
    struct bytes field = take(lua, input, bytes);
    uint64_t value = 0;
    for (size_t i = 0; i < bytes; i++)
        value = value << 8 | (uint8_t)field.data[i];
    return value;
}

static void unpack_value(lua_State *lua, struct bytes *input, int depth);

/* The count comes from untrusted input, so only a few elements are preallocated. */
static void unpack_table(lua_State *lua, struct bytes *input, uint64_t count, bool is_map,
                         int depth)
{
    if (depth == UNPACK_DEPTH_MAX)
        sandbox_fail(lua, "Tables nest too deeply in input.");
    lua_createtable(lua, is_map ? 0 : (int)MIN(count, 16), 0);
    for (uint64_t i = 1; i <= count; i++) {
        if (is_map)
            unpack_value(lua, input, depth + 1);
        else
            lua_pushnumber(lua, (lua_Number)i);
        unpack_value(lua, input, depth + 1);
        lua_rawset(lua, -3);
    }
}

static double unpack_real(lua_State *lua, struct bytes *input, unsigned tag)
{
    if (tag == TAG_FLOAT)
        return (union {
                   uint32_t bits;
                   float number;
               }){(uint32_t)take_field(lua, input, 4)}
            .number;
    return (union {
               uint64_t bits;
               double number;
           }){take_field(lua, input, 8)}
        .number;
}

static void unpack_value(lua_State *lua, struct bytes *input, int depth)
{
    sandbox_spend(sandbox_of(lua), 4);
    luaL_checkstack(lua, 3,
                    "too many return values at once; use unpack_one or unpack_limit instead.");
    unsigned tag = (unsigned)take_field(lua, input, 1);
    if (tag < TAG_SHORT_MAP || tag >= TAG_SHORT_NEGATIVE) {
        lua_pushinteger(lua, (int8_t)tag);
    } else if (tag < TAG_SHORT_STRING) {
        unpack_table(lua, input, tag & 15, tag < TAG_SHORT_ARRAY, depth);
    } else if (tag < TAG_NIL) {
        sandbox_push_bytes(lua, take(lua, input, tag & 31));
    } else if (tag == TAG_NIL) {
        lua_pushnil(lua);
    } else if (tag == TAG_FALSE || tag == TAG_TRUE) {
        lua_pushboolean(lua, tag == TAG_TRUE);
    } else if (tag == TAG_FLOAT || tag == TAG_DOUBLE) {
        lua_pushnumber(lua, unpack_real(lua, input, tag));
    } else if (tag >= TAG_UNSIGNED_8 && tag < TAG_SIGNED_8) {
        lua_pushnumber(lua, (lua_Number)take_field(lua, input, 1U << (tag - TAG_UNSIGNED_8)));
    } else if (tag >= TAG_SIGNED_8 && tag < TAG_SIGNED_8 + 4) {
        unsigned bytes = 1U << (tag - TAG_SIGNED_8), spare_bits = (64 - 8 * bytes) % 64;
        lua_pushinteger(lua, (int64_t)(take_field(lua, input, bytes) << spare_bits) >> spare_bits);
    } else if (tag >= TAG_STRING_8 && tag < TAG_ARRAY_16) {
        uint64_t length = take_field(lua, input, 1U << (tag - TAG_STRING_8));
        sandbox_push_bytes(lua, take(lua, input, length));
    } else if (tag >= TAG_ARRAY_16) {
        unpack_table(lua, input, take_field(lua, input, tag & 1 ? 4 : 2), tag >= TAG_MAP_16, depth);
    } else {
        sandbox_fail(lua, "Bad data format in input.");
    }
}

/* Without a limit or an offset, this returns all the values. Otherwise the values are preceded by
 * the offset to continue from, which is -1 at the end of the input. */
static int unpack_some(lua_State *lua, int limit, int offset)
{
    struct bytes whole = sandbox_check_bytes(lua, 1), input = whole;
    bool wants_all = limit == 0 && offset == 0;
    if (limit < 0 || offset < 0)
        sandbox_fail(lua, "Invalid request to unpack with offset of %d and limit of %d.", offset,
                     limit);
    if ((size_t)offset > whole.length)
        sandbox_fail(lua, "Start offset %d greater than input length %d.", offset,
                     (int)whole.length);
    take(lua, &input, (uint64_t)offset);
    lua_settop(lua, 1);
    lua_pushnil(lua);
    int count = 0;
    for (; input.length && (wants_all || count < limit); count++)
        unpack_value(lua, &input, 0);
    lua_pushinteger(lua, input.length ? input.data - whole.data : -1);
    lua_replace(lua, 2);
    return wants_all ? count : count + 1;
}

static int unpack_all(lua_State *lua)
{
    return unpack_some(lua, 0, 0);
}

static int unpack_one(lua_State *lua)
{
    return unpack_some(lua, 1, luaL_optint(lua, 2, 0));
}

static int unpack_limit(lua_State *lua)
{
    int limit = luaL_checkint(lua, 2);
    return unpack_some(lua, limit, luaL_optint(lua, 3, 0));
}

void msgpack_add_functions(lua_State *lua)
{
    static const luaL_Reg functions[] = {{"pack", pack},
                                         {"unpack", unpack_all},
                                         {"unpack_one", unpack_one},
                                         {"unpack_limit", unpack_limit},
                                         {0}};
    luaL_register(lua, NULL, functions);
}
