/* DEBUG SEGFAULT and DEBUG STACK-OVERFLOW crash the server on purpose, to test the crash report.
 * Unlike other DEBUG subcommands they may run in a script, because a script has its own stack. */
#include <sys/mman.h>

#include "core/session/connection/debug.h"

static void run_segfault(struct call *call)
{
    if (!debug_is_allowed(call))
        return;
    volatile char *read_only = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *read_only = 0;
}

/* Each call reads its frame after the next call returns, so the compiler cannot make it a loop. */
static size_t recurse(size_t depth)
{
    volatile size_t frame = depth;
    return depth == SIZE_MAX ? 0 : recurse(depth + 1) + frame;
}

static void run_stack_overflow(struct call *call)
{
    if (debug_is_allowed(call))
        reply_integer(call->reply, (int64_t)recurse(0));
}

// clang-format off
static const struct command commands[] = {
    {.name = "debug|segfault", .run = run_segfault, .arity = 2,
     .flags = DEBUG_FLAGS & ~CMD_NO_SCRIPT,
     .syntax = "", .summary = "Crashes the server with an invalid memory access."},
    {.name = "debug|stack-overflow", .run = run_stack_overflow, .arity = 2,
     .flags = DEBUG_FLAGS & ~CMD_NO_SCRIPT,
     .syntax = "", .summary = "Crashes the server with a stack overflow."},
};
// clang-format on
REGISTER_COMMANDS(commands)
