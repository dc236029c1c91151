/* A wait queue holds the clients that are blocked on one key for one type, in order of arrival. A
 * queue is a single watcher, so a change costs the same however many clients wait.
 *
 * Whenever the key holds that type, either the first waiter has been woken, or a waiter ahead of it
 * has stopped waiting and has yet to leave the queue. */
#include "core/runtime/stats/metric.h"
#include "core/services/blocking/waiter.h"
#include "core/store/keyspace/lockset.h"
#include "core/store/keyspace/watcher.h"

struct queue {
    struct watcher watcher;
    struct cds_list_head places;
    struct cds_list_head skipped; /* places whose waiters have stopped waiting, but not yet left */
    enum item_type type;
};

METRIC(total_blocking_keys, "clients", METRIC_GAUGE, "Keys at which clients are blocked.")

static struct place *first_place(struct queue *queue)
{
    while (!cds_list_empty(&queue->places)) {
        struct place *place = cds_list_first_entry(&queue->places, struct place, in_queue);
        if (LOAD_RELAXED(place->waiter->state) < WAITER_TIMED_OUT)
            return place;
        cds_list_move(&place->in_queue, &queue->skipped);
    }
    return NULL;
}

static bool offer(struct queue *queue, const struct item *item)
{
    struct place *place = item && item_type(item) == queue->type ? first_place(queue) : NULL;
    if (place)
        wakeup_issue(place);
    return place;
}

static void on_change(struct watcher *watcher, const struct change *change)
{
    if (offer(CONTAINER_OF(watcher, struct queue, watcher), change->key->item))
        wakeup_attribute_to(change->client);
}

static void on_displacement(struct watcher *watcher, const struct key *key,
                            const struct item *incoming)
{
    (void)key;
    offer(CONTAINER_OF(watcher, struct queue, watcher), incoming);
}

static const struct watcher_kind queue_kind = {.changed = on_change, .displaced = on_displacement};

static struct queue *find_queue(const struct key *key, enum item_type type)
{
    struct watcher *watcher = watcher_first(key, &queue_kind);
    while (watcher && CONTAINER_OF(watcher, struct queue, watcher)->type != type)
        watcher = watcher_next(watcher);
    return watcher ? CONTAINER_OF(watcher, struct queue, watcher) : NULL;
}

static struct queue *open_queue(const struct key *key, enum item_type type)
{
    struct queue *queue = memory_alloc(MEMORY_BUFFERS, sizeof *queue);
    if (!queue)
        return NULL;
    *queue = (struct queue){.watcher = {.kind = &queue_kind, .db = (int)key->db}, .type = type};
    CDS_INIT_LIST_HEAD(&queue->places);
    CDS_INIT_LIST_HEAD(&queue->skipped);
    if (!watcher_add(&queue->watcher, key)) {
        memory_free(MEMORY_BUFFERS, queue);
        return NULL;
    }
    metric_add(&total_blocking_keys, 1);
    return queue;
}

bool queue_join(struct place *place, const struct key *key, enum item_type type)
{
    DEBUG_ASSERT(shard_is_held(key->shard));
    struct queue *queue = find_queue(key, type);
    if (queue && !cds_list_empty(&queue->places) &&
        CONTAINER_OF(queue->places.prev, struct place, in_queue)->waiter == place->waiter)
        return true; /* the key is named again; one place is enough */
    place->queue = queue ? queue : open_queue(key, type);
    place->hash = key->hash;
    if (place->queue)
        cds_list_add_tail(&place->in_queue, &place->queue->places);
    return place->queue;
}

void queue_leave(struct place *place)
{
    struct queue *queue = place->queue;
    if (!queue)
        return;
    place->queue = NULL;
    cds_list_del(&place->in_queue);
    if (cds_list_empty(&queue->places) && cds_list_empty(&queue->skipped)) {
        watcher_remove(&queue->watcher);
        memory_free(MEMORY_BUFFERS, queue);
        metric_add(&total_blocking_keys, -1);
        return;
    }
    struct key key;
    key_find(&key, (unsigned)queue->watcher.db, watcher_key_name(&queue->watcher));
    offer(queue, key.item);
}

struct shard *queue_shard(const struct place *place)
{
    return place->queue->watcher.shard;
}

bool queue_is_first(const struct key *key, const struct waiter *waiter)
{
    struct queue *queue = find_queue(key, item_type(key->item));
    const struct place *first = queue ? first_place(queue) : NULL;
    return !first || first->waiter == waiter;
}
