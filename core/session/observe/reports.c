/* Small reports: MEMORY DOCTOR, MEMORY MALLOC-STATS, MODULE LIST and LOLWUT. */
#include "core/base/memory.h"
#include "core/base/version.h"
#include "core/engine/client/input.h"
#include "core/engine/command/call.h"
#include "core/store/eviction/eviction.h"

/* This function belongs to jemalloc. It is weak because sanitizer builds do not link jemalloc. */
__attribute__((weak)) void malloc_stats_print(void (*write)(void *context, const char *text),
                                              void *context, const char *options);

static void run_doctor(struct call *call)
{
    struct buffer text = {0};
    int64_t limit = eviction_limit_bytes();
    if (limit && memory_used(MEMORY_DATA) > limit - limit / 10)
        buffer_printf(&text, "The keyspace takes over nine tenths of maxmemory. At the limit, "
                             "maxmemory-policy decides whether keys go or writes fail.\n");
    if (client_memory_is_over_limit())
        buffer_printf(&text, "Buffers are beyond maxmemory-clients. CLIENT LIST shows whose.\n");
    if (!text.length)
        buffer_printf(&text, "The keyspace and the clients' buffers are within their limits.\n");
    reply_verbatim(call->reply, &text);
}

static void append_text(void *buffer, const char *text)
{
    buffer_append(buffer, bytes_of(text));
}

static void run_malloc_stats(struct call *call)
{
    struct buffer text = {0};
    if (malloc_stats_print)
        malloc_stats_print(append_text, &text, NULL);
    else
        append_text(&text, "Stats not supported for the current allocator");
    reply_verbatim(call->reply, &text);
}

static void run_lolwut(struct call *call)
{
    struct buffer text = {0};
    append_text(&text, "Mayfly ver. " MAYFLY_VERSION ", as Redis ver. " REDIS_VERSION "\n");
    reply_verbatim(call->reply, &text);
}

static void run_module_list(struct call *call)
{
    reply_array(call->reply, 0);
}

// clang-format off
static const struct command commands[] = {
    {.name = "memory|doctor", .run = run_doctor, .arity = 2,
     .tips = TIP_NONDETERMINISTIC | TIP_REQUEST_ALL_SHARDS | TIP_RESPONSE_SPECIAL,
     .syntax = "", .summary = "Reports whether memory use is near a limit."},
    {.name = "memory|malloc-stats", .run = run_malloc_stats, .arity = 2,
     .tips = TIP_NONDETERMINISTIC | TIP_REQUEST_ALL_SHARDS | TIP_RESPONSE_SPECIAL,
     .syntax = "", .summary = "Returns jemalloc's statistics, which exclude the item heap."},
    {.name = "module|list", .run = run_module_list, .arity = 2, .flags = CMD_ADMIN | CMD_NO_SCRIPT,
     .tips = TIP_UNORDERED,
     .syntax = "", .summary = "Returns an empty list, because Mayfly loads no modules."},
    {.name = "lolwut", .run = run_lolwut, .arity = -1, .flags = CMD_READONLY | CMD_FAST,
     .syntax = "[VERSION version]", .summary = "Returns the server version, without artwork."},
};
// clang-format on
REGISTER_COMMANDS(commands)
