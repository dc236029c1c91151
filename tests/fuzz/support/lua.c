#include "tests/fuzz/support/lua.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/runtime/settings/setting.h"
#include "core/session/script/sandbox.h"

enum { CHECKPOINTS_MAX = 200 };

struct trial {
    const char *driver;
    struct bytes input;
    unsigned checkpoints;
};

static bool should_continue(struct sandbox *sandbox)
{
    struct trial *trial = sandbox->context;
    return ++trial->checkpoints < CHECKPOINTS_MAX;
}

static void drive(lua_State *lua)
{
    const struct trial *trial = sandbox_of(lua)->context;
    if (!sandbox_compile(lua, bytes_of(trial->driver), "=driver"))
        lua_error(lua);
    sandbox_push_bytes(lua, trial->input);
    lua_call(lua, 1, 0);
    lua_gc(lua, LUA_GCCOLLECT, 0); /* or libFuzzer looks for leaks after every run */
}

void fuzz_lua(const char *driver, const uint8_t *data, size_t size)
{
    static struct sandbox_pool pool;
    static struct sandbox *sandbox;
    if (!sandbox_limit_bytes())
        settings_reset();
    if (!sandbox && !(sandbox = sandbox_open(&pool)))
        abort();
    struct trial trial = {driver, {size ? (const char *)data : "", size}};
    sandbox->context = &trial;
    sandbox->should_continue = should_continue;
    enum sandbox_result result = sandbox_run(sandbox, drive);
    if (result == SANDBOX_FAILED) {
        (void)fprintf(stderr, "%s\n", buffer_string(&sandbox->error));
        abort();
    }
    if (result == SANDBOX_ABANDONED) {
        sandbox_close(sandbox);
        sandbox = NULL;
        assert(pool.used_bytes == 0);
    }
}
