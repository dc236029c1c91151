#include "core/store/keyspace/watcher.h"

#include <sched.h>

#include "core/runtime/core.h"
#include "core/runtime/task.h"
#include "core/store/keyspace/lockset.h"

/* A key name that has watchers, in any database. */
struct watched {
    struct cds_list_head watchers, in_shard;
    struct dict_node node;
};

static _Thread_local struct watcher *abandoned;

static struct watched *find(const struct key *key)
{
    struct dict_node *node = dict_find(&key->shard->watched, key->name);
    return node ? CONTAINER_OF(node, struct watched, node) : NULL;
}

bool watcher_add(struct watcher *watcher, const struct key *key)
{
    DEBUG_ASSERT(shard_is_held(key->shard));
    struct watched *watched = find(key);
    if (!watched) {
        watched = dict_record_new(MEMORY_BUFFERS, sizeof *watched, key->name);
        if (!watched || !dict_add(&key->shard->watched, &watched->node)) {
            memory_free(MEMORY_BUFFERS, watched);
            return false;
        }
        CDS_INIT_LIST_HEAD(&watched->watchers);
        cds_list_add(&watched->in_shard, &key->shard->watched_list);
    }
    watcher->shard = key->shard;
    watcher->watched = watched;
    cds_list_add_tail(&watcher->node, &watched->watchers);
    return true;
}

void watcher_remove(struct watcher *watcher)
{
    struct watched *watched = watcher->watched;
    if (!watched)
        return;
    watcher->watched = NULL;
    cds_list_del(&watcher->node);
    if (cds_list_empty(&watched->watchers)) {
        cds_list_del(&watched->in_shard);
        dict_remove(&watcher->shard->watched, &watched->node);
        memory_free(MEMORY_BUFFERS, watched);
    }
}

struct bytes watcher_key_name(const struct watcher *watcher)
{
    return dict_key(&watcher->watched->node);
}

/* Returns the next watcher after `node` for database `db`. If `kind` is not NULL, the watcher must
 * also be of that kind. */
static struct watcher *next_for(const struct watched *watched, const struct cds_list_head *node,
                                unsigned db, const struct watcher_kind *kind)
{
    for (node = node->next; node != &watched->watchers; node = node->next) {
        struct watcher *watcher = CONTAINER_OF(node, struct watcher, node);
        if ((watcher->db == (int)db || watcher->db == WATCH_EVERY_DB) &&
            (!kind || watcher->kind == kind) && !LOAD_RELAXED(watcher->is_abandoned))
            return watcher;
    }
    return NULL;
}

struct watcher *watcher_first(const struct key *key, const struct watcher_kind *kind)
{
    struct watched *watched = find(key);
    return watched ? next_for(watched, &watched->watchers, key->db, kind) : NULL;
}

struct watcher *watcher_next(const struct watcher *watcher, const struct key *key)
{
    return next_for(watcher->watched, &watcher->node, key->db, watcher->kind);
}

OUT_OF_LINE void watchers_notify(const struct change *change)
{
    DEBUG_ASSERT(shard_is_held(change->key->shard));
    for (struct watcher *watcher = watcher_first(change->key, NULL), *next; watcher;
         watcher = next) {
        next = next_for(watcher->watched, &watcher->node, change->key->db, NULL);
        if (watcher->kind->changed)
            watcher->kind->changed(watcher, change);
    }
}

static void notify_displaced(const struct watched *watched, unsigned db, int other_db)
{
    struct key key, other = {0};
    key_find(&key, db, dict_key(&watched->node));
    if (other_db >= 0)
        key_find(&other, (unsigned)other_db, key.name);
    for (struct watcher *watcher = next_for(watched, &watched->watchers, db, NULL), *next; watcher;
         watcher = next) {
        next = next_for(watched, &watcher->node, db, NULL);
        if (watcher->kind->displaced)
            watcher->kind->displaced(watcher, &key, other.item);
    }
}

void watchers_notify_displaced(struct shard *shard, unsigned db, int other_db)
{
    DEBUG_ASSERT(shard_is_held(shard));
    struct watched *watched, *next;
    cds_list_for_each_entry_safe (watched, next, &shard->watched_list, in_shard)
        notify_displaced(watched, db, other_db);
}

static bool remove_first_abandoned(void)
{
    struct watcher *watcher = abandoned;
    struct shard *shard = watcher->shard;
    if (!shard_try_lock(shard))
        return false;
    abandoned = watcher->next_abandoned;
    watcher_remove(watcher);
    shard_unlock(shard);
    watcher->kind->release(watcher);
    return true;
}

/* This task ignores its time slice, because its work is proportional to the requests that abandoned
 * the watchers. */
static uint64_t remove_abandoned(void)
{
    while (abandoned)
        if (!remove_first_abandoned())
            return this_core.now_ns + TASK_RETRY_NS;
    return NEVER_NS;
}
TASK(TASK_WATCHER_CLEANUP, .run = remove_abandoned)

void watcher_abandon(struct watcher *watcher)
{
    STORE_RELAXED(watcher->is_abandoned, true);
    if (!abandoned)
        task_wake(TASK_WATCHER_CLEANUP, core_index());
    watcher->next_abandoned = abandoned;
    abandoned = watcher;
}

void watchers_finish_abandoning(void)
{
    while (abandoned)
        if (!remove_first_abandoned())
            sched_yield();
}
