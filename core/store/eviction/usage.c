#include "core/store/eviction/usage.h"

#include "core/runtime/module.h"
#include "core/runtime/task.h"
#include "core/store/eviction/cutoff.h"
#include "core/store/eviction/restamp.h"
#include "core/store/keyspace/change.h"
#include "core/store/keyspace/database.h"

int64_t eviction_policy;
const char *const policy_names[] = {"volatile-lru",
                                    "volatile-lfu",
                                    "volatile-random",
                                    "volatile-ttl",
                                    "volatile-lrm",
                                    "allkeys-lru",
                                    "allkeys-lfu",
                                    "allkeys-random",
                                    "allkeys-lrm",
                                    "noeviction",
                                    NULL};

OUT_OF_LINE static void set_first_usage(struct item *item, const struct key *key,
                                        enum policy policy)
{
    unsigned usage = key->item                         ? usage_of(key->item)
                     : policy_is(policy, POLICIES_LFU) ? frequency_of_new_key(item, key, policy)
                                                       : recency_of_new_key();
    item_set_field(item, ITEM_USAGE_SHIFT, ITEM_USAGE_MASK, usage);
}

void usage_start(struct item *item, const struct key *key)
{
    enum policy policy = policy_now();
    if (policy_is(policy, POLICIES_BY_RECENCY | POLICIES_LFU))
        set_first_usage(item, key, policy);
}

/* Under the LRM policies, a key is used only when a command changes it. */
static void touch_modified(const struct change *change)
{
    if (change->client && change->key->item && event_is_write(change->class) &&
        policy_is(policy_now(), POLICIES_LRM))
        recency_touch(change->key->item);
}
CHANGE_LISTENER(LISTENER_EVICTION, .changed = touch_modified)

void usage_note_new_policy(void)
{
    recency_forget_idle_times();
    change_listen(LISTENER_EVICTION, policy_is(policy_now(), POLICIES_LRM));
    task_wake(TASK_GENERATIONS, 0);
}

struct key_counts usage_count_keys(enum policy policy)
{
    struct key_counts counts = {0};
    for (unsigned db = 0; db < LOAD_RELAXED(databases_used); db++) {
        struct database_size size = database_size(db, 0, shard_count);
        counts.keys += size.keys;
        counts.candidates += policy_is_volatile(policy) ? size.volatile_keys : size.keys;
    }
    return counts;
}

static bool start(struct buffer *error)
{
    (void)error;
    recency_reset();
    restamp_reset();
    usage_note_new_policy();
    return true;
}

static void detach(void)
{
    cutoff_reset();
    restamp_detach();
    frequency_detach();
}
MODULE(eviction, .start = start, .detach = detach, .stop = frequency_stop)
