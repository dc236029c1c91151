/* struct: values to and from binary records, by a format such as ">I2c0".
 *
 *     > <        big or little endian        !n      align to at most n bytes
 *     b B h H    8 and 16 bits               l L T   64 bits          i I, in In   4 or n bytes
 *     f d        float and double            x       a zero byte
 *     s          a string and a zero         cn      n bytes; c0 is all, or as the last value says
 */
#include <limits.h>

#include "core/session/script/lua/libraries.h"

enum { INTEGER_BYTES_MAX = 32, DEFAULT_ALIGNMENT = 8 };

struct format {
    lua_State *lua;
    const char *rest;
    size_t alignment;
    bool is_big_endian;
    /* The current field. */
    char kind;
    size_t size, padding;
};

static struct format format_of(lua_State *lua)
{
    return (struct format){.lua = lua, .rest = luaL_checkstring(lua, 1), .alignment = 1};
}

static size_t read_number(struct format *format, size_t otherwise)
{
    if (*format->rest < '0' || *format->rest > '9')
        return otherwise;
    size_t number = 0;
    while (*format->rest >= '0' && *format->rest <= '9')
        if ((number = number * 10 + (size_t)(*format->rest++ - '0')) > INT_MAX)
            sandbox_fail(format->lua, "integral size overflow");
    return number;
}

/* Parses the next format option. Returns false if the option does not describe a field. */
static bool read_option(struct format *format)
{
    static const char fixed_kinds[] = "xbBhHflLTds";
    static const uint8_t fixed_sizes[] = {1, 1, 1, 2, 2, 4, 8, 8, 8, 8, 0};
    lua_State *lua = format->lua;
    char kind = format->kind = *format->rest++;
    const char *fixed = strchr(fixed_kinds, kind);
    if (fixed) {
        format->size = fixed_sizes[fixed - fixed_kinds];
    } else if (kind == 'c') {
        format->size = read_number(format, 1);
    } else if (kind == 'i' || kind == 'I') {
        if ((format->size = read_number(format, 4)) > INTEGER_BYTES_MAX)
            sandbox_fail(lua, "integral size %d is larger than limit of %d", (int)format->size,
                         INTEGER_BYTES_MAX);
    } else {
        if (kind == '<' || kind == '>')
            format->is_big_endian = kind == '>';
        else if (kind == '!')
            format->alignment = read_number(format, DEFAULT_ALIGNMENT);
        else if (kind != ' ')
            luaL_argerror(lua, 1, lua_pushfstring(lua, "invalid format option '%c'", kind));
        if (__builtin_popcountl(format->alignment) != 1)
            sandbox_fail(lua, "alignment %d is not a power of 2", (int)format->alignment);
        return false;
    }
    return true;
}

/* Advances to the next field, which starts at `offset` plus its padding. Returns false at the
 * end. */
static bool next_field(struct format *format, size_t offset)
{
    do {
        sandbox_spend(sandbox_of(format->lua), 2);
        if (!*format->rest)
            return false;
    } while (!read_option(format));
    size_t unit = MIN(format->size, format->alignment);
    format->padding =
        unit == 0 || format->kind == 'c' ? 0 : (unit - (offset & (unit - 1))) & (unit - 1);
    return true;
}

union real {
    uint64_t bits;
    float narrow;
    double wide;
};

static uint64_t bits_of(const struct format *format, double number)
{
    union real real = {0};
    if (format->kind == 'd')
        real.wide = number;
    else if (format->kind == 'f')
        real.narrow = (float)number;
    else if (number >= 0 && number < 0x1p64)
        real.bits = (uint64_t)number;
    else
        real.bits = (uint64_t)(number < 0 && number >= -0x1p63 ? (int64_t)number : INT64_MIN);
    return real.bits;
}

static size_t place_of_byte(const struct format *format, size_t significance)
{
    return format->is_big_endian ? format->size - 1 - significance : significance;
}

static void pack_string(const struct format *format, int argument)
{
    struct bytes text = sandbox_check_bytes(format->lua, argument);
    size_t length = format->size ? format->size : text.length;
    luaL_argcheck(format->lua, length <= text.length, argument + 1, "string too short");
    length += format->kind == 's'; /* Lua strings are NUL-terminated */
    memcpy(sandbox_extend_scratch(format->lua, length), text.data, length);
}

static int pack(lua_State *lua)
{
    struct format format = format_of(lua);
    struct buffer *out = &sandbox_of(lua)->scratch;
    out->length = 0;
    for (int argument = 2; next_field(&format, out->length);) {
        memset(sandbox_extend_scratch(lua, format.padding), 0, format.padding);
        if (format.kind == 'c' || format.kind == 's') {
            pack_string(&format, argument++);
            continue;
        }
        uint64_t bits =
            format.kind == 'x' ? 0 : bits_of(&format, luaL_checknumber(lua, argument++));
        char *field = sandbox_extend_scratch(lua, format.size);
        for (size_t i = 0; i < format.size; i++, bits >>= 8)
            field[place_of_byte(&format, i)] = (char)bits;
    }
    sandbox_push_bytes(lua, buffer_bytes(out));
    return 1;
}

static double unpack_number(const struct format *format, const char *field)
{
    union real real = {0};
    size_t size = MIN(format->size, sizeof real);
    for (size_t i = 0; i < size; i++)
        real.bits |= (uint64_t)(uint8_t)field[place_of_byte(format, i)] << 8 * i;
    if (format->kind == 'f' || format->kind == 'd')
        return format->kind == 'f' ? real.narrow : real.wide;
    if (format->kind < 'a' || size == 0)
        return (double)real.bits;
    size_t spare_bits = 64 - 8 * size;
    return (double)((int64_t)(real.bits << spare_bits) >> spare_bits);
}

/* Pops the previous result, which is the length of a "c0" field. */
static size_t take_length(lua_State *lua, int base)
{
    if (lua_gettop(lua) == base || !lua_isnumber(lua, -1))
        sandbox_fail(lua, "format 'c0' needs a previous size");
    double length = lua_tonumber(lua, -1);
    lua_pop(lua, 1);
    return length > -1 && length < 0x1p63 ? (size_t)length : SIZE_MAX;
}

static int unpack(lua_State *lua)
{
    struct format format = format_of(lua);
    struct bytes data = sandbox_check_bytes(lua, 2);
    lua_Integer first = luaL_optinteger(lua, 3, 1);
    luaL_argcheck(lua, first != 0, 3, "offset must be 1 or greater");
    size_t offset = (size_t)first - 1;
    int base = lua_gettop(lua);
    for (; next_field(&format, offset); offset += format.size) {
        luaL_checkstack(lua, 2, "too many results");
        if (format.kind == 'c' && format.size == 0)
            format.size = take_length(lua, base);
        luaL_argcheck(lua,
                      offset <= data.length && format.padding <= data.length - offset &&
                          format.size <= data.length - offset - format.padding,
                      2, "data string too short");
        offset += format.padding;
        const char *field = data.data + offset;
        if (format.kind == 's') {
            format.size = strnlen(field, data.length - offset) + 1;
            if (format.size > data.length - offset)
                sandbox_fail(lua, "unfinished string in data");
            lua_pushlstring(lua, field, format.size - 1);
        } else if (format.kind == 'c') {
            lua_pushlstring(lua, field, format.size);
        } else if (format.kind != 'x') {
            lua_pushnumber(lua, unpack_number(&format, field));
        }
    }
    lua_pushinteger(lua, (lua_Integer)(offset + 1));
    return lua_gettop(lua) - base;
}

static int size(lua_State *lua)
{
    struct format format = format_of(lua);
    size_t total = 0;
    for (; next_field(&format, total); total += format.padding + format.size) {
        luaL_argcheck(lua, format.kind != 's', 1, "option 's' has no fixed size");
        luaL_argcheck(lua, format.kind != 'c' || format.size, 1, "option 'c0' has no fixed size");
    }
    lua_pushinteger(lua, (lua_Integer)total);
    return 1;
}

void struct_add_functions(lua_State *lua)
{
    static const luaL_Reg functions[] = {{"pack", pack}, {"unpack", unpack}, {"size", size}, {0}};
    luaL_register(lua, NULL, functions);
}
