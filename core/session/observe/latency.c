/* The LATENCY monitor. For each event, it keeps the worst duration in each of the most recent
 * seconds that had a spike. */
#include <inttypes.h>
#include <pthread.h>

#include "core/runtime/core.h"
#include "core/session/observe/timing.h"

enum { SPIKES_KEPT = 160, BAR_WIDTH = 50 };

struct spike {
    int64_t unix_s, length_ms;
};

static struct event {
    const char *name, *advice;
    struct spike spikes[SPIKES_KEPT]; /* oldest first */
    size_t count;
    int64_t worst_ms;
} events[] = {
    {.name = "command",
     .advice = "SLOWLOG GET names them. Prefer SCAN and its relatives to reading a large "
               "collection whole, and keep scripts short."},
    {.name = "fast-command",
     .advice = "These do little work, so either their values are very large or the core "
               "lost its CPU. Give each core a CPU that nothing else runs on."},
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void latency_add_spike(const struct command *command, uint64_t elapsed_ms)
{
    struct event *event = &events[(command->flags & CMD_FAST) != 0];
    struct spike spike = {.unix_s = this_core.unix_ms / 1000, .length_ms = (int64_t)elapsed_ms};
    pthread_mutex_lock(&lock);
    if (event->count && event->spikes[event->count - 1].unix_s == spike.unix_s) {
        event->count--;
        spike.length_ms = MAX(spike.length_ms, event->spikes[event->count].length_ms);
    } else if (event->count == SPIKES_KEPT) {
        memmove(event->spikes, event->spikes + 1, --event->count * sizeof spike);
    }
    event->spikes[event->count++] = spike;
    event->worst_ms = MAX(event->worst_ms, spike.length_ms);
    pthread_mutex_unlock(&lock);
}

static struct event copy_of(size_t index)
{
    pthread_mutex_lock(&lock);
    struct event event = events[index];
    pthread_mutex_unlock(&lock);
    return event;
}

/* Returns a copy of the named event, or an event without spikes if the name is unknown. */
static struct event copy_named(struct bytes name)
{
    for (size_t i = 0; i < ARRAY_COUNT(events); i++)
        if (bytes_equal(name, bytes_of(events[i].name)))
            return copy_of(i);
    return (struct event){0};
}

static void run_latest(struct call *call)
{
    size_t mark = reply_mark(call->reply), count = 0;
    for (size_t i = 0; i < ARRAY_COUNT(events); i++) {
        struct event event = copy_of(i);
        if (event.count) {
            reply_array(call->reply, 4);
            reply_string(call->reply, event.name);
            reply_integer(call->reply, event.spikes[event.count - 1].unix_s);
            reply_integer(call->reply, event.spikes[event.count - 1].length_ms);
            reply_integer(call->reply, event.worst_ms);
            count++;
        }
    }
    reply_aggregate_at(call->reply, mark, AS_ARRAY, count);
}

static void run_history(struct call *call)
{
    struct event event = copy_named(call->argv[2]);
    reply_array(call->reply, event.count);
    for (size_t i = 0; i < event.count; i++) {
        reply_array(call->reply, 2);
        reply_integer(call->reply, event.spikes[i].unix_s);
        reply_integer(call->reply, event.spikes[i].length_ms);
    }
}

static void run_reset(struct call *call)
{
    int64_t count = 0;
    pthread_mutex_lock(&lock);
    for (struct event *event = events; event < events + ARRAY_COUNT(events); event++) {
        bool is_match = call->argc == 2;
        for (size_t i = 2; i < call->argc; i++)
            is_match |= call_option_is(call, i, event->name);
        if (is_match && event->count) {
            event->count = 0;
            event->worst_ms = 0;
            count++;
        }
    }
    pthread_mutex_unlock(&lock);
    reply_integer(call->reply, count);
}

static int64_t write_summary(struct buffer *out, const struct event *event)
{
    int64_t high_ms = 1, low_ms = INT64_MAX;
    for (size_t i = 0; i < event->count; i++) {
        high_ms = MAX(high_ms, event->spikes[i].length_ms);
        low_ms = MIN(low_ms, event->spikes[i].length_ms);
    }
    buffer_printf(out,
                  "%s - high %" PRId64 " ms, low %" PRId64 " ms (all time high %" PRId64 " ms)\n",
                  event->name, high_ms, low_ms, event->worst_ms);
    return high_ms;
}

static void run_graph(struct call *call)
{
    struct event event = copy_named(call->argv[2]);
    if (!event.count) {
        call_error(call, "ERR No samples available for event '%.*s'",
                   BYTES_SHOWN(call->argv[2], KIB));
        return;
    }
    struct buffer text = {0};
    int64_t high_ms = write_summary(&text, &event);
    for (const struct spike *spike = event.spikes; spike < event.spikes + event.count; spike++) {
        buffer_printf(&text, "%8" PRId64 " s ago %8" PRId64 " ms ",
                      this_core.unix_ms / 1000 - spike->unix_s, spike->length_ms);
        for (int64_t i = 0; i * high_ms < spike->length_ms * BAR_WIDTH; i++)
            buffer_append(&text, BYTES("#"));
        buffer_append(&text, BYTES("\n"));
    }
    reply_verbatim(call->reply, &text);
}

static void run_doctor(struct call *call)
{
    struct buffer text = {0};
    for (size_t i = 0; i < ARRAY_COUNT(events); i++) {
        struct event event = copy_of(i);
        if (event.count) {
            write_summary(&text, &event);
            buffer_printf(&text, "Seconds with a spike: %zu. %s\n\n", event.count, event.advice);
        }
    }
    if (!text.length)
        buffer_printf(&text, "No spike is on record. Commands count as spikes from "
                             "latency-monitor-threshold milliseconds on, unless that is 0.\n");
    reply_verbatim(call->reply, &text);
}

enum { ADMIN_FLAGS = CMD_ADMIN | CMD_NO_SCRIPT | CMD_LOADING | CMD_STALE };

// clang-format off
static const struct command commands[] = {
    {.name = "latency|latest", .run = run_latest, .arity = 2, .flags = ADMIN_FLAGS,
     .tips = TIP_NONDETERMINISTIC | TIP_REQUEST_ALL_NODES | TIP_RESPONSE_SPECIAL,
     .syntax = "", .summary = "Returns the latest and the worst latency spike of each event."},
    {.name = "latency|history", .run = run_history, .arity = 3, .flags = ADMIN_FLAGS,
     .tips = TIP_NONDETERMINISTIC | TIP_REQUEST_ALL_NODES | TIP_RESPONSE_SPECIAL,
     .syntax = "event",
     .summary = "Lists the latency spikes of an event: command or fast-command."},
    {.name = "latency|graph", .run = run_graph, .arity = 3, .flags = ADMIN_FLAGS,
     .tips = TIP_NONDETERMINISTIC | TIP_REQUEST_ALL_NODES | TIP_RESPONSE_SPECIAL,
     .syntax = "event", .summary = "Draws an event's latency spikes as a text graph."},
    {.name = "latency|doctor", .run = run_doctor, .arity = 2, .flags = ADMIN_FLAGS,
     .tips = TIP_NONDETERMINISTIC | TIP_REQUEST_ALL_NODES | TIP_RESPONSE_SPECIAL,
     .syntax = "", .summary = "Summarizes the latency spikes and gives advice."},
    {.name = "latency|reset", .run = run_reset, .arity = -2, .flags = ADMIN_FLAGS,
     .tips = TIP_REQUEST_ALL_NODES | TIP_RESPONSE_SUM,
     .syntax = "[event ...]",
     .summary = "Clears the latency spikes of the given events, or of all events."},
};
// clang-format on
REGISTER_COMMANDS(commands)
