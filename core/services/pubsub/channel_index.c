#include "core/services/pubsub/channel_index.h"

#include <pthread.h>

#include "core/base/dict.h"
#include "core/engine/command/call.h"
#include "core/runtime/stats/metric.h"
#include "core/services/pubsub/events.h"

struct name {
    uint64_t core_count;
    struct dict_node node;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct dict names[TOPIC_KINDS];

static struct name *add(enum topic_kind kind, struct bytes text)
{
    struct name *name = dict_record_new(MEMORY_CLIENTS, sizeof *name, text);
    names[kind].kind = MEMORY_CLIENTS;
    if (!name || !dict_add(&names[kind], &name->node)) {
        memory_free(MEMORY_CLIENTS, name);
        return NULL;
    }
    events_count_topic(kind, text, 1);
    return name;
}

bool channel_index_add(enum topic_kind kind, struct bytes name)
{
    pthread_mutex_lock(&lock);
    struct dict_node *node = dict_find(&names[kind], name);
    struct name *entry = node ? CONTAINER_OF(node, struct name, node) : add(kind, name);
    if (entry)
        entry->core_count++;
    pthread_mutex_unlock(&lock);
    return entry;
}

void channel_index_remove(enum topic_kind kind, struct bytes name)
{
    pthread_mutex_lock(&lock);
    struct name *entry = CONTAINER_OF(dict_find(&names[kind], name), struct name, node);
    if (--entry->core_count == 0) {
        events_count_topic(kind, name, -1);
        dict_remove(&names[kind], &entry->node);
        memory_free(MEMORY_CLIENTS, entry);
    }
    pthread_mutex_unlock(&lock);
}

static int64_t count_of(enum topic_kind kind)
{
    pthread_mutex_lock(&lock);
    int64_t count = names[kind].count;
    pthread_mutex_unlock(&lock);
    return count;
}

static int64_t count_channels(void)
{
    return count_of(TOPIC_CHANNEL);
}

static int64_t count_patterns(void)
{
    return count_of(TOPIC_PATTERN);
}

static int64_t count_shard_channels(void)
{
    return count_of(TOPIC_SHARD_CHANNEL);
}

METRIC(pubsub_channels, "stats", METRIC_GAUGE, "Channels that have a subscriber.",
       .read = count_channels)
METRIC(pubsub_patterns, "stats", METRIC_GAUGE, "Patterns that have a subscriber.",
       .read = count_patterns)
METRIC(pubsubshard_channels, "stats", METRIC_GAUGE, "Shard channels that have a subscriber.",
       .read = count_shard_channels)

static void reply_names(struct call *call, enum topic_kind kind)
{
    if (call->argc > 3) {
        call_subcommand_error(call);
        return;
    }
    if (call->argc == 3 && call->argv[2].length > PATTERN_BYTES_MAX) {
        call_error(call, PATTERN_TOO_LONG_ERROR);
        return;
    }
    size_t mark = reply_mark(call->reply), count = 0;
    uint32_t cursor = 0;
    pthread_mutex_lock(&lock);
    do {
        struct dict_node *node;
        for (cursor = dict_scan(&names[kind], cursor, &node); node; node = node->next) {
            if (call->argc == 2 || pattern_matches_channel(call->argv[2], dict_key(node))) {
                reply_bulk(call->reply, dict_key(node));
                count++;
            }
        }
    } while (cursor);
    pthread_mutex_unlock(&lock);
    reply_aggregate_at(call->reply, mark, AS_ARRAY, count);
}

static void reply_counts(struct call *call, enum topic_kind kind)
{
    reply_array(call->reply, 2 * (call->argc - 2));
    for (size_t i = 2; i < call->argc; i++) {
        reply_bulk(call->reply, call->argv[i]);
        reply_integer(call->reply, (int64_t)topic_subscriber_count(kind, call->argv[i]));
    }
}

static void run_channels(struct call *call)
{
    reply_names(call, TOPIC_CHANNEL);
}

static void run_shardchannels(struct call *call)
{
    reply_names(call, TOPIC_SHARD_CHANNEL);
}

static void run_numsub(struct call *call)
{
    reply_counts(call, TOPIC_CHANNEL);
}

static void run_shardnumsub(struct call *call)
{
    reply_counts(call, TOPIC_SHARD_CHANNEL);
}

static void run_numpat(struct call *call)
{
    reply_integer(call->reply, count_patterns());
}

enum { TELLS = CMD_PUBSUB | CMD_LOADING | CMD_STALE };

// clang-format off
static const struct command commands[] = {
    {.name = "pubsub|channels", .run = run_channels, .arity = -2, .flags = TELLS,
     .syntax = "[pattern]", .summary = "Lists the channels that have a subscriber."},
    {.name = "pubsub|shardchannels", .run = run_shardchannels, .arity = -2, .flags = TELLS,
     .syntax = "[pattern]", .summary = "Lists the shard channels that have a subscriber."},
    {.name = "pubsub|numsub", .run = run_numsub, .arity = -2, .flags = TELLS,
     .syntax = "[channel ...]",
     .summary = "Counts each channel's subscribers, without those to patterns."},
    {.name = "pubsub|shardnumsub", .run = run_shardnumsub, .arity = -2, .flags = TELLS,
     .syntax = "[channel ...]", .summary = "Counts each shard channel's subscribers."},
    {.name = "pubsub|numpat", .run = run_numpat, .arity = 2, .flags = TELLS,
     .syntax = "", .summary = "Counts the different patterns that have a subscriber."},
};
// clang-format on
REGISTER_COMMANDS(commands)
