/* string.find, match, gmatch and gsub. Lua 5.1's versions can backtrack almost indefinitely, or
 * overflow the stack, within a single instruction. These versions accept the same patterns, but
 * meter each step and limit the recursion depth. As in Lua 5.1, a pattern ends at its first NUL. */
#include <ctype.h>

#include "core/session/script/lua/libraries.h"

enum { CAPTURES_MAX = 32, DEPTH_MAX = 2000, UNFINISHED = -1, POSITION = -2 };

struct matcher {
    lua_State *lua;
    struct sandbox *sandbox;
    const char *start, *end; /* bounds of the subject string */
    int depth, capture_count;
    struct capture {
        const char *start;
        ptrdiff_t length;
    } captures[CAPTURES_MAX];
};

static const char *match(struct matcher *matcher, const char *at, const char *pattern);

/* ---- Single characters */

/* Returns the end of a pattern item that matches one character: a literal, ".", "%a" or "[...]". */
static const char *skip_item(struct matcher *matcher, const char *pattern)
{
    if (*pattern == '%' && !pattern[1])
        sandbox_fail(matcher->lua, "malformed pattern (ends with '%%')");
    if (*pattern != '[')
        return pattern + (*pattern == '%' ? 2 : 1);
    const char *next = pattern + (pattern[1] == '^' ? 2 : 1);
    do {
        if (!*next)
            sandbox_fail(matcher->lua, "malformed pattern (missing ']')");
        next += *next == '%' && next[1] ? 2 : 1;
    } while (*next != ']');
    return next + 1;
}

static bool is_in_class(unsigned char letter, unsigned char class)
{
    int is_member;
    // clang-format off
    switch (class | 0x20) {
    case 'a': is_member = isalpha(letter); break;
    case 'c': is_member = iscntrl(letter); break;
    case 'd': is_member = isdigit(letter); break;
    case 'l': is_member = islower(letter); break;
    case 'p': is_member = ispunct(letter); break;
    case 's': is_member = isspace(letter); break;
    case 'u': is_member = isupper(letter); break;
    case 'w': is_member = isalnum(letter); break;
    case 'x': is_member = isxdigit(letter); break;
    case 'z': is_member = letter == 0; break;
    default: return letter == class;
    }
    // clang-format on
    return (is_member != 0) == (class >= 'a');
}

static bool is_in_set(unsigned char letter, const char *set, const char *set_end)
{
    bool is_negated = set[1] == '^';
    const unsigned char *next = (const unsigned char *)set + (is_negated ? 2 : 1);
    for (const unsigned char *close = (const unsigned char *)set_end - 1; next < close;) {
        bool is_range = *next != '%' && next[1] == '-' && next + 2 < close;
        if (*next == '%' ? is_in_class(letter, next[1])
                         : letter >= *next && letter <= next[is_range ? 2 : 0])
            return !is_negated;
        next += is_range ? 3 : *next == '%' ? 2 : 1;
    }
    return is_negated;
}

static inline bool item_matches(struct matcher *matcher, const char *at, const char *item,
                                const char *item_end)
{
    sandbox_spend(matcher->sandbox, (size_t)(item_end - item));
    if (at >= matcher->end)
        return false;
    if (*item == '%')
        return is_in_class((unsigned char)*at, (unsigned char)item[1]);
    if (*item == '[')
        return is_in_set((unsigned char)*at, item, item_end);
    return *item == '.' || *item == *at;
}

/* ---- Matching. Each function returns the end of the match, or NULL if there is none. */

static const char *match_longest(struct matcher *matcher, const char *at, const char *item,
                                 const char *item_end)
{
    const char *reach = at, *end;
    while (item_matches(matcher, reach, item, item_end))
        reach++;
    while (!(end = match(matcher, reach, item_end + 1)) && reach > at)
        reach--;
    return end;
}

static const char *match_shortest(struct matcher *matcher, const char *at, const char *item,
                                  const char *item_end)
{
    const char *end;
    while (!(end = match(matcher, at, item_end + 1)) && item_matches(matcher, at, item, item_end))
        at++;
    return end;
}

static const char *open_capture(struct matcher *matcher, const char *at, const char *pattern)
{
    if (matcher->capture_count == CAPTURES_MAX)
        sandbox_fail(matcher->lua, "too many captures");
    bool is_position = pattern[1] == ')';
    matcher->captures[matcher->capture_count++] =
        (struct capture){.start = at, .length = is_position ? POSITION : UNFINISHED};
    const char *end = match(matcher, at, pattern + (is_position ? 2 : 1));
    matcher->capture_count -= !end;
    return end;
}

static const char *close_capture(struct matcher *matcher, const char *at, const char *pattern)
{
    int index = matcher->capture_count - 1;
    while (index >= 0 && matcher->captures[index].length != UNFINISHED)
        index--;
    if (index < 0)
        sandbox_fail(matcher->lua, "invalid pattern capture");
    matcher->captures[index].length = at - matcher->captures[index].start;
    const char *end = match(matcher, at, pattern + 1);
    if (!end)
        matcher->captures[index].length = UNFINISHED;
    return end;
}

static const char *skip_balanced(struct matcher *matcher, const char *at, const char *pair)
{
    if (!pair[0] || !pair[1])
        sandbox_fail(matcher->lua, "unbalanced pattern");
    if (at >= matcher->end || *at != pair[0])
        return NULL;
    for (size_t open = 1; ++at < matcher->end;) {
        sandbox_spend(matcher->sandbox, 1);
        if (*at == pair[1] && --open == 0)
            return at + 1;
        open += *at == pair[0] && *at != pair[1];
    }
    return NULL;
}

static const char *skip_backreference(struct matcher *matcher, const char *at, int index)
{
    if (index < 0 || index >= matcher->capture_count ||
        matcher->captures[index].length == UNFINISHED)
        sandbox_fail(matcher->lua, "invalid capture index");
    const struct capture *capture = &matcher->captures[index];
    if (capture->length == POSITION || matcher->end - at < capture->length)
        return NULL;
    sandbox_spend(matcher->sandbox, (size_t)capture->length / 16 + 1);
    return memcmp(at, capture->start, (size_t)capture->length) == 0 ? at + capture->length : NULL;
}

/* Matches a "%b", "%f" or "%1" item, and advances `*pattern` past it. */
static const char *skip_special(struct matcher *matcher, const char *at, const char **pattern)
{
    const char *rest = *pattern + 2;
    if (rest[-1] == 'b') {
        at = skip_balanced(matcher, at, rest);
        *pattern = rest + 2;
        return at;
    }
    if (rest[-1] != 'f') {
        *pattern = rest;
        return skip_backreference(matcher, at, rest[-1] - '1');
    }
    if (*rest != '[')
        sandbox_fail(matcher->lua, "missing '[' after '%%f' in pattern");
    *pattern = skip_item(matcher, rest);
    sandbox_spend(matcher->sandbox, (size_t)(*pattern - rest));
    /* The subject is a Lua string, so it is NUL-terminated and `at` may be read at its end. */
    unsigned char before = at == matcher->start ? 0 : (unsigned char)at[-1];
    return !is_in_set(before, rest, *pattern) && is_in_set((unsigned char)*at, rest, *pattern)
               ? at
               : NULL;
}

static inline const char *match_items(struct matcher *matcher, const char *at, const char *pattern)
{
    while (at && *pattern) {
        if (*pattern == '(')
            return open_capture(matcher, at, pattern);
        if (*pattern == ')')
            return close_capture(matcher, at, pattern);
        if (*pattern == '$' && !pattern[1])
            return at == matcher->end ? at : NULL;
        if (*pattern == '%' &&
            (pattern[1] == 'b' || pattern[1] == 'f' || (pattern[1] >= '0' && pattern[1] <= '9'))) {
            at = skip_special(matcher, at, &pattern);
            continue;
        }
        const char *item = pattern, *item_end = skip_item(matcher, item), *end;
        if (*item_end == '*')
            return match_longest(matcher, at, item, item_end);
        if (*item_end == '-')
            return match_shortest(matcher, at, item, item_end);
        bool matches = item_matches(matcher, at, item, item_end);
        if (*item_end == '+')
            return matches ? match_longest(matcher, at + 1, item, item_end) : NULL;
        if (*item_end == '?' && matches && (end = match(matcher, at + 1, item_end + 1)))
            return end;
        pattern = *item_end == '?' ? item_end + 1 : item_end;
        if (*item_end != '?')
            at = matches ? at + 1 : NULL;
    }
    return at;
}

static const char *match(struct matcher *matcher, const char *at, const char *pattern)
{
    if (++matcher->depth > DEPTH_MAX)
        sandbox_fail(matcher->lua, "pattern too complex");
    sandbox_spend(matcher->sandbox, 1);
    const char *end = match_items(matcher, at, pattern);
    matcher->depth--;
    return end;
}

/* ---- The library's functions */

static void prepare(struct matcher *matcher, lua_State *lua, struct bytes subject)
{
    matcher->lua = lua;
    matcher->sandbox = sandbox_of(lua);
    matcher->start = subject.data;
    matcher->end = subject.data + subject.length;
    matcher->depth = 0;
}

static const char *match_at(struct matcher *matcher, const char *at, const char *pattern)
{
    matcher->capture_count = 0;
    return match(matcher, at, pattern);
}

/* If the pattern has no captures, the first capture is the whole match. */
static void push_capture(struct matcher *matcher, int index, const char *start, const char *end)
{
    if (index >= MAX(matcher->capture_count, 1))
        sandbox_fail(matcher->lua, "invalid capture index");
    struct capture capture = matcher->capture_count
                                 ? matcher->captures[index]
                                 : (struct capture){.start = start, .length = end - start};
    if (capture.length == UNFINISHED)
        sandbox_fail(matcher->lua, "unfinished capture");
    if (capture.length == POSITION)
        lua_pushinteger(matcher->lua, capture.start - matcher->start + 1);
    else
        lua_pushlstring(matcher->lua, capture.start, (size_t)capture.length);
}

static int push_captures(struct matcher *matcher, const char *start, const char *end)
{
    int count = MAX(matcher->capture_count, 1);
    luaL_checkstack(matcher->lua, count, "too many captures");
    for (int index = 0; index < count; index++)
        push_capture(matcher, index, start, end);
    return count;
}

static int search(lua_State *lua, bool returns_positions)
{
    struct bytes subject = sandbox_check_bytes(lua, 1), needle = sandbox_check_bytes(lua, 2);
    lua_Integer first = luaL_optinteger(lua, 3, 1), length = (lua_Integer)subject.length;
    first = first < 0 ? first + length + 1 : first;
    struct matcher matcher;
    prepare(&matcher, lua, subject);
    const char *at = subject.data + MIN(MAX(first, 1) - 1, length), *end;
    matcher.capture_count = 0;
    if (returns_positions && (lua_toboolean(lua, 4) || !strpbrk(needle.data, "^$*+?.([%-"))) {
        at = memmem(at, (size_t)(matcher.end - at), needle.data, needle.length);
        end = at ? at + needle.length : NULL;
    } else {
        bool is_anchored = *needle.data == '^';
        while (!(end = match_at(&matcher, at, needle.data + is_anchored)) && !is_anchored &&
               at < matcher.end)
            at++;
    }
    if (!end) {
        lua_pushnil(lua);
        return 1;
    }
    if (!returns_positions)
        return push_captures(&matcher, at, end);
    lua_pushinteger(lua, at - subject.data + 1);
    lua_pushinteger(lua, end - subject.data);
    return matcher.capture_count ? 2 + push_captures(&matcher, at, end) : 2;
}

static int string_find(lua_State *lua)
{
    return search(lua, true);
}

static int string_match(lua_State *lua)
{
    return search(lua, false);
}

/* The gmatch iterator. Its upvalues are the subject, the pattern and the offset to continue
 * from. */
static int next_match(lua_State *lua)
{
    struct matcher matcher;
    prepare(&matcher, lua, sandbox_to_bytes(lua, lua_upvalueindex(1)));
    const char *pattern = lua_tostring(lua, lua_upvalueindex(2));
    for (const char *at = matcher.start + lua_tointeger(lua, lua_upvalueindex(3));
         at <= matcher.end; at++) {
        const char *end = match_at(&matcher, at, pattern);
        if (end) {
            lua_pushinteger(lua, end - matcher.start + (end == at));
            lua_replace(lua, lua_upvalueindex(3));
            return push_captures(&matcher, at, end);
        }
    }
    return 0;
}

static int string_gmatch(lua_State *lua)
{
    luaL_checkstring(lua, 1);
    luaL_checkstring(lua, 2);
    lua_settop(lua, 2);
    lua_pushinteger(lua, 0);
    lua_pushcclosure(lua, next_match, 3);
    return 1;
}

static void add_template(struct matcher *matcher, luaL_Buffer *out, const char *start,
                         const char *end)
{
    struct bytes template = sandbox_to_bytes(matcher->lua, 3);
    for (size_t i = 0; i < template.length; i++) {
        sandbox_spend(matcher->sandbox, 1);
        bool is_escaped = template.data[i] == '%';
        char letter = template.data[i += is_escaped];
        if (!is_escaped || letter < '0' || letter > '9') {
            luaL_addchar(out, letter);
        } else if (letter == '0') {
            luaL_addlstring(out, start, (size_t)(end - start));
        } else {
            push_capture(matcher, letter - '1', start, end);
            luaL_addvalue(out);
        }
    }
}

static void add_replacement(struct matcher *matcher, luaL_Buffer *out, const char *start,
                            const char *end)
{
    lua_State *lua = matcher->lua;
    if (lua_isfunction(lua, 3)) {
        lua_pushvalue(lua, 3);
        lua_call(lua, push_captures(matcher, start, end), 1);
    } else if (lua_istable(lua, 3)) {
        push_capture(matcher, 0, start, end);
        lua_gettable(lua, 3);
    } else {
        add_template(matcher, out, start, end);
        return;
    }
    if (!lua_toboolean(lua, -1)) {
        lua_pop(lua, 1);
        lua_pushlstring(lua, start, (size_t)(end - start));
    } else if (!lua_isstring(lua, -1)) {
        sandbox_fail(lua, "invalid replacement value (a %s)", luaL_typename(lua, -1));
    }
    luaL_addvalue(out);
}

static int string_gsub(lua_State *lua)
{
    struct bytes subject = sandbox_check_bytes(lua, 1);
    const char *pattern = luaL_checkstring(lua, 2), *at = subject.data;
    lua_Integer most = luaL_optinteger(lua, 4, (lua_Integer)subject.length + 1), count = 0;
    luaL_argcheck(lua, lua_isstring(lua, 3) || lua_isfunction(lua, 3) || lua_istable(lua, 3), 3,
                  "string/function/table expected");
    bool is_anchored = *pattern == '^';
    struct matcher matcher;
    prepare(&matcher, lua, subject);
    luaL_Buffer out;
    luaL_buffinit(lua, &out);
    for (bool has_more = true; has_more && count < most; has_more &= !is_anchored) {
        const char *end = match_at(&matcher, at, pattern + is_anchored);
        if (end) {
            count++;
            add_replacement(&matcher, &out, at, end);
        }
        if (end && end > at)
            at = end;
        else if ((has_more = at < matcher.end))
            luaL_addchar(&out, *at++);
    }
    luaL_addlstring(&out, at, (size_t)(matcher.end - at));
    luaL_pushresult(&out);
    lua_pushinteger(lua, count);
    return 2;
}

void pattern_add_functions(lua_State *lua)
{
    static const luaL_Reg functions[] = {{"find", string_find},     {"match", string_match},
                                         {"gmatch", string_gmatch}, {"gfind", string_gmatch},
                                         {"gsub", string_gsub},     {0}};
    luaL_register(lua, NULL, functions);
}
