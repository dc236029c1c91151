/* A Lua state that untrusted code may use, one thread at a time.
 *
 * Nothing shared can be changed. Stock Lua has no read-only tables, so the globals and each library
 * are reached through an empty proxy whose metatable is hidden, and the few functions that write
 * raw refuse a proxy.
 *
 * All work is metered: instructions by a hook, memory by the allocator, and the loops of library
 * functions by sandbox_spend. Every so often the owner is asked whether to go on, and may pause
 * there. If the answer is no, the code is not unwound, since pcall could catch that: the state is
 * abandoned where it stands, and closed. So a library function owns no memory but Lua's and the
 * scratch buffer. */
#pragma once

#include <lauxlib.h>
#include <lua.h>
#include <setjmp.h>

#include "core/base/buffer.h"
#include "core/base/random.h"

#define SANDBOX_SOURCE_BYTES_MAX ((size_t)(16 * MIB))

/* Fixed places in Lua's registry. The words are interned there once. */
enum sandbox_slot {
    SLOT_GLOBALS = 1, /* the table behind the proxy */
    SLOT_CHUNKS,      /* the owner's: its compiled functions */
    SLOT_NO_METATABLE,
    SLOT_JSON,
    WORD_KEYS,
    WORD_ARGV,
    WORD_ERR,
    WORD_OK,
    WORD_DOUBLE,
    WORD_BIG_NUMBER,
    WORD_VERBATIM_STRING,
    WORD_MAP,
    WORD_SET,
    SLOT_END
};

/* Sandboxes that share one lua-memory-limit. Other threads may read it. */
struct sandbox_pool {
    size_t used_bytes;
} CACHE_ALIGNED;

/* cjson's settings, as far as its guard needs them. */
struct json_settings {
    int depth_max, sparse_ratio, sparse_safe;
    bool need_reset;
};

struct sandbox {
    lua_State *lua;
    struct sandbox_pool *pool;
    size_t used_bytes, settled_bytes; /* now, and after the last full collection */
    int64_t fuel;                     /* work until the next checkpoint, in about instructions */
    int hook_period;
    bool is_exempt;              /* from the memory limit */
    bool is_shielded, is_doomed; /* see sandbox_call_shielded */
    struct bytes shielded_input;
    struct random random;
    struct json_settings json;
    struct buffer scratch;

    /* The owner's, for the present run. With no `goes_on` there are no checkpoints. */
    bool (*goes_on)(struct sandbox *sandbox);
    void *context;
    struct invocation *invocation; /* NULL unless commands may be called */

    /* After a run that has failed: the error with its code, and "source:line" if that is known. */
    struct buffer error, place;
    void (*action)(lua_State *lua);
    jmp_buf escape;
};

/* After the last two, a sandbox can only be closed. */
enum sandbox_result {
    SANDBOX_DONE,
    SANDBOX_FAILED,
    SANDBOX_PANICKED,  /* it has failed where Lua could not recover */
    SANDBOX_ABANDONED, /* at its owner's word */
};

/* With all the libraries. NULL if memory has run out. */
MUST_CHECK struct sandbox *sandbox_open(struct sandbox_pool *pool);
void sandbox_close(struct sandbox *sandbox);
/* Runs the action protected, on an empty stack. */
enum sandbox_result sandbox_run(struct sandbox *sandbox, void (*action)(lua_State *lua));
size_t sandbox_limit_bytes(void);

/* ---- For code that runs within. All of these may throw. */

static inline struct sandbox *sandbox_of(lua_State *lua)
{
    void *sandbox;
    lua_getallocf(lua, &sandbox);
    return sandbox;
}

void sandbox_checkpoint(struct sandbox *sandbox);
_Noreturn void sandbox_abandon(struct sandbox *sandbox);

static inline void sandbox_spend(struct sandbox *sandbox, size_t work)
{
    if (unlikely((sandbox->fuel -= (int64_t)work) < 0))
        sandbox_checkpoint(sandbox);
}

/* luaL_error, for a compiler that should know that it does not return. */
_Noreturn void sandbox_fail(lua_State *lua, const char *format, ...);
/* Throws unless that much more memory may be used. */
void sandbox_need_room(lua_State *lua, size_t bytes);
/* Appends that many bytes to the scratch buffer, and returns them. */
char *sandbox_extend_scratch(lua_State *lua, size_t bytes);

/* lua_pcall of one result, for a C function that holds memory outside Lua's state while it reads a
 * text. It may pause, but is not abandoned until it returns. To hasten that, the function must heed
 * `is_doomed`, or stop at a zero in `input`: a Lua string, which is then overwritten. */
MUST_CHECK bool sandbox_call_shielded(lua_State *lua, int argument_count, struct bytes input);
/* Pushes the function, or else the reason. Text only; the source must stay where it is. */
MUST_CHECK bool sandbox_compile(lua_State *lua, struct bytes source, const char *chunk_name);

static inline void sandbox_push_slot(lua_State *lua, enum sandbox_slot slot)
{
    lua_rawgeti(lua, LUA_REGISTRYINDEX, (int)slot);
}

static inline void sandbox_push_bytes(lua_State *lua, struct bytes text)
{
    lua_pushlstring(lua, text.data, text.length);
}

/* `data` is NULL unless it is a string or a number. */
static inline struct bytes sandbox_to_bytes(lua_State *lua, int index)
{
    struct bytes text;
    text.data = lua_tolstring(lua, index, &text.length);
    return text;
}

static inline struct bytes sandbox_check_bytes(lua_State *lua, int argument)
{
    struct bytes text;
    text.data = luaL_checklstring(lua, argument, &text.length);
    return text;
}
