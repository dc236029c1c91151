/* Valkey's COMMANDLOG, whose log of slow commands is also SLOWLOG's. Each entry is stored as the
 * RESP text that GET sends. */
#include <pthread.h>

#include "core/base/memory.h"
#include "core/runtime/core.h"
#include "core/runtime/module.h"
#include "core/runtime/settings/setting.h"
#include "core/session/connection/clients.h"
#include "core/session/observe/redact.h"
#include "core/session/observe/timing.h"

enum { ARGUMENTS_MAX = 32, ARGUMENT_BYTES_MAX = 128, ENTRIES_SHOWN = 10, ENTRY_FIELDS = 6 };

struct entry {
    struct cds_list_head in_log;
    int64_t id;
    size_t length;
    char other_fields[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct log {
    const char *name;
    struct cds_list_head entries; /* newest first */
    int64_t count, next_id, count_max;
} logs[COMMAND_LOG_COUNT] = {
    [COMMAND_LOG_SLOW] = {.name = "slow",
                          .entries = CDS_LIST_HEAD_INIT(logs[COMMAND_LOG_SLOW].entries)},
    [COMMAND_LOG_LARGE_REQUEST] = {.name = "large-request",
                                   .entries =
                                       CDS_LIST_HEAD_INIT(logs[COMMAND_LOG_LARGE_REQUEST].entries)},
    [COMMAND_LOG_LARGE_REPLY] = {.name = "large-reply",
                                 .entries =
                                     CDS_LIST_HEAD_INIT(logs[COMMAND_LOG_LARGE_REPLY].entries)},
};

static void trim_to(struct log *log, int64_t count)
{
    pthread_mutex_lock(&lock);
    for (struct cds_list_head *last = log->entries.prev; log->count > count; log->count--) {
        struct entry *entry = CONTAINER_OF(last, struct entry, in_log);
        last = last->prev;
        cds_list_del(&entry->in_log);
        memory_free(MEMORY_BUFFERS, entry);
    }
    pthread_mutex_unlock(&lock);
}

static void trim_all(void)
{
    for (struct log *log = logs; log < logs + COMMAND_LOG_COUNT; log++)
        trim_to(log, LOAD_RELAXED(log->count_max));
}

static void clear_all(void)
{
    for (struct log *log = logs; log < logs + COMMAND_LOG_COUNT; log++)
        trim_to(log, 0);
}
MODULE(command_log, .stop = clear_all)

static const struct setting settings[] = {
    {.name = "slowlog-max-len",
     .alias = "commandlog-slow-execution-max-len",
     .type = SETTING_INTEGER,
     .number = &logs[COMMAND_LOG_SLOW].count_max,
     .initial = "128",
     .max = INT32_MAX,
     .changed = trim_all,
     .help = "Maximum number of entries in the slow log. The oldest are dropped first."},
    {.name = "commandlog-large-request-max-len",
     .type = SETTING_INTEGER,
     .number = &logs[COMMAND_LOG_LARGE_REQUEST].count_max,
     .initial = "128",
     .max = INT64_MAX,
     .changed = trim_all,
     .help = "Maximum number of entries in COMMANDLOG's log of large requests."},
    {.name = "commandlog-large-reply-max-len",
     .type = SETTING_INTEGER,
     .number = &logs[COMMAND_LOG_LARGE_REPLY].count_max,
     .initial = "128",
     .max = INT64_MAX,
     .changed = trim_all,
     .help = "Maximum number of entries in COMMANDLOG's log of large replies."},
};
REGISTER_SETTINGS(settings)

static void write_arguments(struct reply *out, const struct call *call)
{
    size_t count = MIN(call->argc, ARGUMENTS_MAX);
    reply_array(out, count);
    for (size_t i = 0; i < count; i++) {
        struct bytes argument = redact_argument(call, i);
        struct buffer text = {0};
        if (i == count - 1 && count < call->argc) {
            buffer_printf(&text, "... (%zu more arguments)", call->argc - i);
        } else if (argument.length > ARGUMENT_BYTES_MAX) {
            buffer_append(&text, (struct bytes){argument.data, ARGUMENT_BYTES_MAX});
            buffer_printf(&text, "... (%zu more bytes)", argument.length - ARGUMENT_BYTES_MAX);
        } else {
            reply_bulk(out, argument);
            continue;
        }
        reply_buffer(out, &text);
    }
}

/* If memory runs out, the command is not recorded. */
void command_log_add(enum command_log_id id, const struct call *call, uint64_t amount)
{
    struct log *log = &logs[id];
    char peer[ENDPOINT_TEXT_MAX];
    const char *name = call->client->texts[TEXT_NAME];
    struct reply fields = {.protocol = 2};
    reply_integer(&fields, this_core.unix_ms / 1000);
    reply_integer(&fields, (int64_t)amount);
    write_arguments(&fields, call);
    reply_string(&fields, endpoint_text(peer, call->client->peer));
    reply_string(&fields, name ? name : "");
    size_t length = fields.text.length;
    struct entry *entry =
        reply_has_failed(&fields) ? NULL : memory_alloc(MEMORY_BUFFERS, sizeof *entry + length);
    if (entry) {
        entry->length = length;
        memcpy(entry->other_fields, fields.text.data, length);
        pthread_mutex_lock(&lock);
        entry->id = log->next_id++;
        cds_list_add(&entry->in_log, &log->entries);
        log->count++;
        pthread_mutex_unlock(&lock);
        trim_to(log, LOAD_RELAXED(log->count_max));
    }
    reply_free(&fields);
}

static bool read_count(struct call *call, int64_t *count)
{
    return call_integer_within(call, 2, -1, INT64_MAX,
                               "ERR count should be greater than or equal to -1", count);
}

/* Returns the log that the call is about, or NULL after an error. COMMANDLOG names it last. */
static struct log *log_of(struct call *call)
{
    if (strcmp(call->command->container->name, "slowlog") == 0)
        return &logs[COMMAND_LOG_SLOW];
    for (struct log *log = logs; log < logs + COMMAND_LOG_COUNT; log++)
        if (call_option_is(call, call->argc - 1, log->name))
            return log;
    call_error(call, "ERR type should be one of the following: slow, large-request, large-reply");
    return NULL;
}

static void run_get(struct call *call)
{
    int64_t count = ENTRIES_SHOWN;
    const struct log *log;
    if ((call->argc > 2 && !read_count(call, &count)) || !(log = log_of(call)))
        return;
    pthread_mutex_lock(&lock);
    count = count < 0 ? log->count : MIN(count, log->count);
    reply_array(call->reply, (size_t)count);
    for (const struct cds_list_head *at = log->entries.next; count-- > 0; at = at->next) {
        const struct entry *entry = CONTAINER_OF(at, struct entry, in_log);
        reply_array(call->reply, ENTRY_FIELDS);
        reply_integer(call->reply, entry->id);
        reply_raw(call->reply, (struct bytes){entry->other_fields, entry->length});
    }
    pthread_mutex_unlock(&lock);
}

static void run_slowlog_get(struct call *call)
{
    if (call->argc > 3)
        call_subcommand_error(call);
    else
        run_get(call);
}

static void run_len(struct call *call)
{
    const struct log *log = log_of(call);
    if (!log)
        return;
    pthread_mutex_lock(&lock);
    reply_integer(call->reply, log->count);
    pthread_mutex_unlock(&lock);
}

static void run_reset(struct call *call)
{
    struct log *log = log_of(call);
    if (!log)
        return;
    trim_to(log, 0);
    reply_ok(call->reply);
}

enum { ADMIN_FLAGS = CMD_ADMIN | CMD_LOADING | CMD_STALE };

// clang-format off
static const struct command commands[] = {
    {.name = "slowlog|get", .run = run_slowlog_get, .arity = -2, .flags = ADMIN_FLAGS,
     .tips = TIP_REQUEST_ALL_NODES | TIP_NONDETERMINISTIC,
     .syntax = "[count]",
     .summary = "Returns the newest slow commands: ten by default, and all for -1."},
    {.name = "slowlog|len", .run = run_len, .arity = 2, .flags = ADMIN_FLAGS,
     .tips = TIP_REQUEST_ALL_NODES | TIP_RESPONSE_SUM | TIP_NONDETERMINISTIC,
     .syntax = "", .summary = "Returns the number of entries in the slow log."},
    {.name = "slowlog|reset", .run = run_reset, .arity = 2, .flags = ADMIN_FLAGS,
     .tips = TIP_REQUEST_ALL_NODES | TIP_RESPONSE_ALL_SUCCEEDED,
     .syntax = "", .summary = "Empties the slow log."},
    {.name = "commandlog|get", .run = run_get, .arity = 4, .flags = ADMIN_FLAGS,
     .tips = TIP_REQUEST_ALL_NODES | TIP_NONDETERMINISTIC,
     .syntax = "count SLOW|LARGE-REQUEST|LARGE-REPLY",
     .summary = "Returns the newest entries of a command log, or all of them for -1."},
    {.name = "commandlog|len", .run = run_len, .arity = 3, .flags = ADMIN_FLAGS,
     .tips = TIP_REQUEST_ALL_NODES | TIP_RESPONSE_SUM | TIP_NONDETERMINISTIC,
     .syntax = "SLOW|LARGE-REQUEST|LARGE-REPLY",
     .summary = "Counts the entries of a command log."},
    {.name = "commandlog|reset", .run = run_reset, .arity = 3, .flags = ADMIN_FLAGS,
     .tips = TIP_REQUEST_ALL_NODES | TIP_RESPONSE_ALL_SUCCEEDED,
     .syntax = "SLOW|LARGE-REQUEST|LARGE-REPLY", .summary = "Empties a command log."},
};
// clang-format on
REGISTER_COMMANDS(commands)
