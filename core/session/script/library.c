#include "core/session/script/library.h"

#include <ctype.h>

#include "core/base/memory.h"
#include "core/runtime/host.h"
#include "core/runtime/stats/metric.h"
#include "core/session/script/flags.h"
#include "core/session/script/lua/convert.h"
#include "core/session/script/lua/libraries.h"

/* Loading a new library may take about 20 million instructions. One instruction can scan a huge
 * string, so there is also a time limit, far above what that many instructions usually take. A
 * library that has loaded before must load again, even on a slower machine, so its only limit is a
 * long timeout that protects against a forged file. */
#define NEW_LOADING_NS_MAX (3 * NS_PER_S)
#define STORED_LOADING_NS_MAX (60 * NS_PER_S)
enum { NEW_CHECKPOINTS_MAX = 20000, SHOWN_MAX = 128 };

#define BAD_NAME_ERROR                                                                             \
    "ERR Library names can only contain letters, numbers, or underscores(_) and must be at least " \
    "one character long"

static struct sandbox_pool pool;

static int64_t read_used(void)
{
    return (int64_t)LOAD_RELAXED(pool.used_bytes);
}

METRIC(used_memory_vm_functions, "memory", METRIC_GAUGE,
       "Bytes used by the Lua states of function libraries.", .read = read_used)

struct loading {
    struct library *library;
    struct invocation *invocation; /* may be NULL */
    bool is_new, has_compiled, is_killed;
    uint64_t resumed_ns, running_ns, longest_run_ns;
    unsigned checkpoints;
};

static bool is_valid_name(struct bytes name)
{
    for (size_t i = 0; i < name.length; i++)
        if (!isalnum((unsigned char)name.data[i]) && name.data[i] != '_')
            return false;
    return name.length;
}

PRINTF_LIKE(2, 3) static bool refuse(struct buffer *error, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    buffer_vprintf(error, format, values);
    va_end(values);
    return false;
}

bool library_read_name(struct bytes source, struct bytes *name, struct buffer *error)
{
    struct bytes line;
    if (!shebang_is_present(source))
        return refuse(error, "ERR Missing library metadata");
    if (!shebang_line(source, &line))
        return refuse(error, "ERR Invalid library metadata");
    struct bytes engine = shebang_next_word(&line);
    *name = (struct bytes){0};
    while (line.length) {
        struct bytes word = shebang_next_word(&line);
        if (!shebang_take_prefix(&word, "name="))
            return refuse(error, "ERR Invalid metadata value given: %.*s",
                          BYTES_SHOWN(word, SHOWN_MAX));
        if (name->data)
            return refuse(error,
                          "ERR Invalid metadata value, name argument was given multiple times");
        bool is_quoted = word.length >= 2 && (*word.data == '"' || *word.data == '\'') &&
                         word.data[word.length - 1] == *word.data;
        *name = is_quoted ? (struct bytes){word.data + 1, word.length - 2} : word;
    }
    if (!name->data)
        return refuse(error, "ERR Library name was not given");
    if (!is_valid_name(*name))
        return refuse(error, BAD_NAME_ERROR);
    return bytes_is(engine, "lua") ||
           refuse(error, "ERR Engine '%.*s' not found", BYTES_SHOWN(engine, SHOWN_MAX));
}

/* ---- redis.register_function */

/* The stack positions of the arguments of redis.register_function. */
enum { NAME_AT = 1, CALLBACK_AT, DESCRIPTION_AT, FLAGS_AT, NAMED_AT };

static void require(lua_State *lua, bool holds, const char *error)
{
    if (holds)
        return;
    convert_push_wrapped(lua, WORD_ERR, bytes_of(error));
    lua_error(lua);
    __builtin_unreachable();
}

static void spread_named_arguments(lua_State *lua)
{
    static const struct {
        const char *name;
        int type;
        const char *error;
    } known[] = {
        {.name = "function_name",
         .type = LUA_TSTRING,
         .error = "ERR function_name argument given to redis.register_function must be a string"},
        {.name = "callback",
         .type = LUA_TFUNCTION,
         .error = "ERR callback argument given to redis.register_function must be a function"},
        {.name = "description",
         .type = LUA_TSTRING,
         .error = "ERR description argument given to redis.register_function must be a string"},
        {.name = "flags",
         .type = LUA_TTABLE,
         .error =
             "ERR flags argument to redis.register_function must be a table representing function "
             "flags"},
    };
    require(lua, lua_istable(lua, 1),
            "ERR calling redis.register_function with a single argument is only applicable to Lua "
            "table (representing named arguments).");
    lua_settop(lua, NAMED_AT);
    lua_pushvalue(lua, 1);
    lua_remove(lua, 1);
    for (lua_pushnil(lua); lua_next(lua, NAMED_AT);) {
        require(lua, lua_type(lua, -2) == LUA_TSTRING,
                "ERR named argument key given to redis.register_function is not a string");
        size_t i = 0;
        while (i < ARRAY_COUNT(known) && !bytes_is(sandbox_to_bytes(lua, -2), known[i].name))
            i++;
        require(lua, i < ARRAY_COUNT(known),
                "ERR unknown argument given to redis.register_function");
        require(lua, lua_type(lua, -1) == known[i].type, known[i].error);
        lua_replace(lua, NAME_AT + (int)i);
    }
    require(lua, !lua_isnil(lua, NAME_AT),
            "ERR redis.register_function must get a function name argument");
    require(lua, !lua_isnil(lua, CALLBACK_AT),
            "ERR redis.register_function must get a callback argument");
}

static uint32_t read_flags(lua_State *lua)
{
    uint32_t flags = 0;
    for (int i = 1; lua_istable(lua, FLAGS_AT); i++) {
        lua_rawgeti(lua, FLAGS_AT, i);
        if (lua_isnil(lua, -1))
            break;
        uint32_t flag = lua_isstring(lua, -1) ? script_flag_named(sandbox_to_bytes(lua, -1)) : 0;
        require(lua, flag, "ERR unknown flag given");
        flags |= flag;
        lua_pop(lua, 1);
    }
    return flags;
}

static char *copy_text(lua_State *lua, int index)
{
    if (lua_isnil(lua, index))
        return NULL;
    struct bytes text = sandbox_to_bytes(lua, index);
    sandbox_spend(sandbox_of(lua), text.length);
    char *copy = memory_alloc(MEMORY_PINNED, text.length + 1);
    if (!copy)
        sandbox_fail(lua, "not enough memory");
    return memcpy(copy, text.data, text.length + 1);
}

static int register_function(lua_State *lua)
{
    struct loading *loading = sandbox_of(lua)->context;
    require(lua, loading,
            "ERR redis.register_function can only be called on FUNCTION LOAD command");
    int count = lua_gettop(lua);
    require(lua, count == 1 || count == 2,
            "ERR wrong number of arguments to redis.register_function");
    if (count == 1)
        spread_named_arguments(lua);
    lua_settop(lua, FLAGS_AT);
    require(lua, lua_isstring(lua, NAME_AT),
            "ERR first argument to redis.register_function must be a string");
    require(lua, lua_isfunction(lua, CALLBACK_AT),
            "ERR second argument to redis.register_function must be a function");
    struct function added = {.flags = read_flags(lua), .library = loading->library};
    require(lua, is_valid_name(sandbox_to_bytes(lua, NAME_AT)), BAD_NAME_ERROR);

    sandbox_push_slot(lua, SLOT_CHUNKS);
    lua_pushvalue(lua, NAME_AT);
    lua_rawget(lua, -2);
    require(lua, lua_isnil(lua, -1), "ERR Function already exists in the library");
    lua_pushvalue(lua, NAME_AT);
    lua_pushboolean(lua, true);
    lua_rawset(lua, -4);
    lua_pushvalue(lua, CALLBACK_AT);
    added.chunk = luaL_ref(lua, -3);

    struct buffer *functions = &loading->library->functions;
    buffer_append(functions, (struct bytes){(const char *)&added, sizeof added});
    if (functions->failed)
        sandbox_fail(lua, "not enough memory");
    struct function *function = (void *)(functions->data + functions->length - sizeof added);
    function->name = copy_text(lua, NAME_AT);
    function->description = copy_text(lua, DESCRIPTION_AT);
    return 0;
}

/* ---- Loading */

/* Pops a table, and makes it the target of the proxy that the library's code uses as its
 * globals. */
static void switch_globals(lua_State *lua)
{
    lua_getmetatable(lua, LUA_GLOBALSINDEX);
    lua_insert(lua, -2);
    lua_setfield(lua, -2, "__index");
    lua_pop(lua, 1);
}

static bool survives_pause(struct loading *loading)
{
    loading->is_killed = loading->invocation && !invocation_should_continue(loading->invocation);
    loading->resumed_ns = host.monotonic_ns();
    return !loading->is_killed;
}

/* Enforces the loading limits. The longest interval between checkpoints is not counted, because the
 * process may have been stopped during it. */
static bool should_continue(struct sandbox *sandbox)
{
    struct loading *loading = sandbox->context;
    uint64_t run_ns = host.monotonic_ns() - loading->resumed_ns;
    loading->running_ns += run_ns;
    loading->longest_run_ns = MAX(loading->longest_run_ns, run_ns);
    uint64_t spent_ns = loading->running_ns - loading->longest_run_ns;
    bool is_within_limits = loading->is_new ? ++loading->checkpoints < NEW_CHECKPOINTS_MAX &&
                                                  spent_ns < NEW_LOADING_NS_MAX
                                            : spent_ns < STORED_LOADING_NS_MAX;
    return is_within_limits && survives_pause(loading);
}

/* While a library loads, its only global is a table, named `redis` and `server`, that can register
 * functions and log. */
static void run_source(lua_State *lua)
{
    struct loading *loading = sandbox_of(lua)->context;
    if (!sandbox_compile(lua, shebang_skip(loading->library->source), "@user_function"))
        lua_error(lua);
    loading->has_compiled = true;
    lua_newtable(lua);
    lua_newtable(lua);
    api_add_basics(lua);
    lua_pushcfunction(lua, register_function);
    lua_setfield(lua, -2, "register_function");
    library_make_strict(lua);
    library_freeze(lua);
    lua_pushvalue(lua, -1);
    lua_setfield(lua, -3, "server");
    lua_setfield(lua, -2, "redis");
    library_make_strict(lua);
    switch_globals(lua);
    lua_call(lua, 0, 0);
    sandbox_push_slot(lua, SLOT_GLOBALS);
    switch_globals(lua);
}

static bool start(struct loading *loading, struct buffer *error)
{
    struct library *library = loading->library;
    struct sandbox *sandbox = library->sandbox = sandbox_open(&pool);
    if (!sandbox)
        return refuse(error, "OOM not enough memory for the library (lua-memory-limit)");
    sandbox->context = loading;
    sandbox->should_continue = should_continue;
    /* Offer a pause here, because a payload may hold thousands of libraries that are each too small
     * to reach a checkpoint. */
    enum sandbox_result result =
        survives_pause(loading) ? sandbox_run(sandbox, run_source) : SANDBOX_ABANDONED;
    sandbox->context = NULL;
    if (loading->is_killed)
        return refuse(error, KILLED_ERROR, loading->invocation->name);
    if (result == SANDBOX_ABANDONED)
        return refuse(error, "ERR Error registering functions: ERR FUNCTION LOAD timeout");
    if (result == SANDBOX_DONE)
        return library->functions.length || refuse(error, "ERR No functions registered");
    struct bytes cause = buffer_bytes(&sandbox->error);
    if (!loading->has_compiled)
        shebang_take_prefix(&cause, "err ");
    return refuse(error, "ERR Error %s: %.*s",
                  loading->has_compiled ? "registering functions" : "compiling function",
                  BYTES_SHOWN(cause, KIB));
}

static struct library *load(struct bytes source, struct invocation *invocation, bool is_new,
                            struct buffer *error)
{
    struct library *library = memory_alloc(MEMORY_PINNED, sizeof *library + source.length);
    if (!library) {
        refuse(error, "OOM not enough memory for the library");
        return NULL;
    }
    *library = (struct library){
        .source = {memcpy(library + 1, source.data, source.length), source.length}};
    if (library_read_name(library->source, &library->name, error) &&
        start(&(struct loading){.library = library, .invocation = invocation, .is_new = is_new},
              error))
        return library;
    library_free(library);
    return NULL;
}

struct library *library_load(struct bytes source, struct invocation *invocation,
                             struct buffer *error)
{
    return load(source, invocation, invocation != NULL, error);
}

/* Loading depends only on the source, so the functions get the same chunk indexes as before. */
bool library_reload(struct library *library, struct invocation *invocation, struct buffer *error)
{
    struct library *reloaded = load(library->source, invocation, false, error);
    if (!reloaded)
        return false;
    library->sandbox = reloaded->sandbox;
    reloaded->sandbox = NULL;
    library_free(reloaded);
    return true;
}

void library_free(struct library *library)
{
    size_t count;
    struct function *functions = library_functions(library, &count);
    for (size_t i = 0; i < count; i++) {
        memory_free(MEMORY_PINNED, functions[i].name);
        memory_free(MEMORY_PINNED, functions[i].description);
    }
    buffer_free(&library->functions);
    sandbox_close(library->sandbox);
    memory_free(MEMORY_PINNED, library);
}
