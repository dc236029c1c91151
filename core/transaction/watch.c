#include "core/transaction/watch.h"

#include "core/client/client.h"
#include "core/keyspace/lockset.h"
#include "core/keyspace/value_type.h"
#include "core/keyspace/watcher.h"
#include "core/transaction/queue.h"
#include "core/worker/core.h"

/* A touched watch leaves its shard's table, so a hot key's list stays short. */
struct watch {
    struct watcher watcher;
    struct watch *next;
    uint64_t client_id;
    size_t total_bytes; /* of this watch and those after it */
    bool was_dead;      /* the item is there, but was dead already: its removal changes nothing */
};

static struct watch *watch_of(struct watcher *watcher)
{
    return CONTAINER_OF(watcher, struct watch, watcher);
}

static void on_changed(struct watcher *watcher, const struct change *change)
{
    if (watch_of(watcher)->was_dead && !change->key->item)
        watch_of(watcher)->was_dead = false;
    else
        watcher_remove(watcher);
}

static void on_displaced(struct watcher *watcher, const struct key *key,
                         const struct item *incoming)
{
    if ((key->item && !watch_of(watcher)->was_dead) ||
        (incoming && !item_is_dead(incoming, this_core.unix_ms)))
        watcher_remove(watcher);
    else
        watch_of(watcher)->was_dead = incoming != NULL;
}

static void release(struct watcher *watcher)
{
    memory_free(MEMORY_BUFFERS, watch_of(watcher));
}

static const struct watcher_kind kind = {on_changed, on_displaced, release};

static void abandon_all(struct client *client, void *state)
{
    (void)client;
    for (struct watch *watch = state; watch; watch = watch->next)
        watcher_abandon(&watch->watcher);
}
CLIENT_PART(watches, abandon_all)

static struct watch *take_all(struct client *client)
{
    struct watch *first = *client_part(client, &watches);
    *client_part(client, &watches) = NULL;
    return first;
}

void watch_forget(struct client *client)
{
    abandon_all(client, take_all(client));
}

void watch_want_locks(struct call *call)
{
    for (struct watch *watch = *client_part(call->client, &watches); watch; watch = watch->next)
        lockset_add(call->locks, watch->watcher.shard);
}

static bool holds(const struct watch *watch, int64_t now_ms)
{
    if (!watch->watcher.watched)
        return false;
    struct key key;
    key_find(&key, (unsigned)watch->watcher.db, watcher_key_name(&watch->watcher));
    return !key.item || watch->was_dead || !item_is_dead(key.item, now_ms);
}

bool watch_conclude(struct call *call)
{
    bool all_hold = true;
    for (struct watch *watch = take_all(call->client), *next; watch; watch = next) {
        next = watch->next;
        all_hold = all_hold && holds(watch, call->now_ms);
        watcher_remove(&watch->watcher);
        release(&watch->watcher);
    }
    return all_hold;
}

static bool is_watching(const struct client *client, const struct key *key)
{
    for (struct watcher *watcher = watcher_first(key, &kind); watcher;
         watcher = watcher_next(watcher, key))
        if (watch_of(watcher)->client_id == client->id)
            return true;
    return false;
}

static bool add(struct call *call, struct bytes name)
{
    struct key key;
    key_find(&key, call->db, name);
    if (is_watching(call->client, &key))
        return true;
    struct watch *first = *client_part(call->client, &watches);
    size_t total_bytes = (first ? first->total_bytes : 0) + 2 * sizeof *first + name.length;
    if (!queue_may_hold(call->client, total_bytes))
        return call_error(call, "OOM too many keys are watched for client-query-buffer-limit or "
                                "maxmemory-clients");
    struct watch *watch = memory_alloc(MEMORY_BUFFERS, sizeof *watch);
    if (!watch)
        return call_out_of_memory(call);
    *watch = (struct watch){{&kind, (int)call->db},
                            first,
                            call->client->id,
                            total_bytes,
                            key.item && item_is_dead(key.item, call->now_ms)};
    if (!watcher_add(&watch->watcher, &key)) {
        release(&watch->watcher);
        return call_out_of_memory(call);
    }
    *client_part(call->client, &watches) = watch;
    return true;
}

static void run_watch(struct call *call)
{
    if (call->client->flags & CLIENT_IN_MULTI) {
        call_error(call, "ERR WATCH inside MULTI is not allowed");
        return;
    }
    for (size_t i = 1; i < call->argc; i++)
        if (!add(call, call->argv[i]))
            return;
    reply_ok(call->reply);
}

static void run_unwatch(struct call *call)
{
    watch_forget(call->client);
    reply_ok(call->reply);
}

enum { ANY_TIME = CMD_NO_SCRIPT | CMD_LOADING | CMD_STALE | CMD_FAST | CMD_ALLOW_BUSY };

// clang-format off
static const struct command commands[] = {
    {"watch", run_watch, -2, ANY_TIME | CMD_NEVER_QUEUED, ACL_TRANSACTION,
     {KEYS(1, -1, 1, KEY_PEEK)},
     "key [key ...]", "Makes the next EXEC fail if any of the keys changes or expires before it."},
    {"unwatch", run_unwatch, 1, ANY_TIME, ACL_TRANSACTION, NO_KEYS,
     "", "Forgets the watched keys."},
};
// clang-format on
REGISTER_COMMANDS(commands)
