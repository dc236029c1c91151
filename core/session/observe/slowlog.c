/* The SLOWLOG command. Each entry is stored as the RESP text that SLOWLOG GET sends. */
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
static CDS_LIST_HEAD(entries); /* newest first */
static int64_t entry_count, next_id, entries_max;

static void trim_to(int64_t count)
{
    pthread_mutex_lock(&lock);
    for (struct cds_list_head *last = entries.prev; entry_count > count; entry_count--) {
        struct entry *entry = CONTAINER_OF(last, struct entry, in_log);
        last = last->prev;
        cds_list_del(&entry->in_log);
        memory_free(MEMORY_BUFFERS, entry);
    }
    pthread_mutex_unlock(&lock);
}

static void trim(void)
{
    trim_to(LOAD_RELAXED(entries_max));
}

static void clear(void)
{
    trim_to(0);
}
MODULE(slowlog, .stop = clear)

static const struct setting settings[] = {
    {.name = "slowlog-max-len",
     .alias = "commandlog-slow-execution-max-len",
     .type = SETTING_INTEGER,
     .number = &entries_max,
     .initial = "128",
     .max = INT32_MAX,
     .changed = trim,
     .help = "Maximum number of entries in the slow log. The oldest are dropped first."},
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
void slowlog_add(const struct call *call, uint64_t elapsed_us)
{
    char peer[ENDPOINT_TEXT_MAX];
    const char *name = call->client->texts[TEXT_NAME];
    struct reply fields = {.protocol = 2};
    reply_integer(&fields, this_core.unix_ms / 1000);
    reply_integer(&fields, (int64_t)elapsed_us);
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
        entry->id = next_id++;
        cds_list_add(&entry->in_log, &entries);
        entry_count++;
        pthread_mutex_unlock(&lock);
        trim();
    }
    reply_free(&fields);
}

static void run_get(struct call *call)
{
    int64_t count = ENTRIES_SHOWN;
    if (call->argc > 3) {
        call_subcommand_error(call);
        return;
    }
    if (call->argc == 3 &&
        !call_integer_within(call, 2, -1, INT64_MAX,
                             "ERR count should be greater than or equal to -1", &count))
        return;
    pthread_mutex_lock(&lock);
    count = count < 0 ? entry_count : MIN(count, entry_count);
    reply_array(call->reply, (size_t)count);
    for (const struct cds_list_head *at = entries.next; count-- > 0; at = at->next) {
        const struct entry *entry = CONTAINER_OF(at, struct entry, in_log);
        reply_array(call->reply, ENTRY_FIELDS);
        reply_integer(call->reply, entry->id);
        reply_raw(call->reply, (struct bytes){entry->other_fields, entry->length});
    }
    pthread_mutex_unlock(&lock);
}

static void run_len(struct call *call)
{
    pthread_mutex_lock(&lock);
    reply_integer(call->reply, entry_count);
    pthread_mutex_unlock(&lock);
}

static void run_reset(struct call *call)
{
    clear();
    reply_ok(call->reply);
}

enum { ADMIN_FLAGS = CMD_ADMIN | CMD_LOADING | CMD_STALE };

// clang-format off
static const struct command commands[] = {
    {.name = "slowlog|get", .run = run_get, .arity = -2, .flags = ADMIN_FLAGS,
     .tips = TIP_REQUEST_ALL_NODES | TIP_NONDETERMINISTIC,
     .syntax = "[count]",
     .summary = "Returns the newest slow commands: ten by default, and all for -1."},
    {.name = "slowlog|len", .run = run_len, .arity = 2, .flags = ADMIN_FLAGS,
     .tips = TIP_REQUEST_ALL_NODES | TIP_RESPONSE_SUM | TIP_NONDETERMINISTIC,
     .syntax = "", .summary = "Returns the number of entries in the slow log."},
    {.name = "slowlog|reset", .run = run_reset, .arity = 2, .flags = ADMIN_FLAGS,
     .tips = TIP_REQUEST_ALL_NODES | TIP_RESPONSE_ALL_SUCCEEDED,
     .syntax = "", .summary = "Empties the slow log."},
};
// clang-format on
REGISTER_COMMANDS(commands)
