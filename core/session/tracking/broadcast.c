#include "core/session/tracking/broadcast.h"

#include "core/base/dict.h"
#include "core/engine/client/output_limit.h"
#include "core/runtime/core_set.h"
#include "core/runtime/stats/metric.h"
#include "core/services/pubsub/push_queue.h"

enum { BATCH_BYTES_MAX = 64 * KIB };

/* The unaligned header before each key name in a batch of changes. */
struct change_header {
    uint64_t writer_id;
    size_t length;
};

struct match {
    uint64_t writer_id;
    struct bytes key;
};

struct prefix {
    struct cds_list_head uses;
    struct buffer matches; /* this field and the next are used only during a delivery */
    struct cds_list_head in_matched;
    struct dict_node node;
};

static void on_flush_mail(struct mail *flush_mail);

static struct core_set cores_with_prefixes;
static size_t broadcast_trackers_of_core[CORES_MAX];

/* The state of the batch that this core is delivering, which may take several slices. */
static _Thread_local struct {
    bool has_begun;
    struct cds_list_head matched; /* the prefixes whose trackers have not all been told */
    struct cds_list_head *next;   /* in the uses of the first of them, or NULL for its first use */
} fanout;

static _Thread_local struct dict prefixes = {.kind = MEMORY_BUFFERS};
static _Thread_local uint32_t prefixes_of_length[PREFIX_BYTES_MAX + 1];

static _Thread_local struct {
    struct buffer changes;
    size_t last_at;
    bool is_for_expiry, flush_is_posted;
    struct mail flush_mail;
} batch = {.flush_mail.deliver = on_flush_mail};

METRIC(tracking_total_prefixes, "stats", METRIC_GAUGE,
       "Number of key prefixes that clients track, counted once per core.")

static struct prefix *find(struct bytes name)
{
    struct dict_node *node = dict_find(&prefixes, name);
    return node ? CONTAINER_OF(node, struct prefix, node) : NULL;
}

static void count_prefix(const struct prefix *prefix, int change)
{
    prefixes_of_length[prefix->node.key_length] += (uint32_t)change;
    metric_set(&tracking_total_prefixes, prefixes.count);
    core_set_join(&cores_with_prefixes, prefixes.count > 0);
}

static struct prefix *need_prefix(struct bytes name)
{
    struct prefix *prefix = find(name);
    if (prefix)
        return prefix;
    prefix = dict_record_new(MEMORY_BUFFERS, sizeof *prefix, name);
    if (!prefix || !dict_add(&prefixes, &prefix->node)) {
        memory_free(MEMORY_BUFFERS, prefix);
        return NULL;
    }
    CDS_INIT_LIST_HEAD(&prefix->uses);
    CDS_INIT_LIST_HEAD(&prefix->in_matched);
    count_prefix(prefix, 1);
    return prefix;
}

static void count_if_without_prefixes(const struct tracker *tracker, int change)
{
    if (tracker->prefixes.next == &tracker->prefixes)
        __atomic_fetch_add(&broadcast_trackers_of_core[core_index()], (size_t)change,
                           __ATOMIC_RELAXED);
}

static void forget_matches(struct prefix *prefix)
{
    if (fanout.next == &prefix->uses)
        fanout.next = NULL;
    cds_list_del_init(&prefix->in_matched);
    buffer_free(&prefix->matches);
}

bool broadcast_join(struct tracker *tracker, struct bytes name)
{
    assert(tracker->core == core_index());
    struct cds_list_head *next = tracker->prefixes.next;
    for (; next != &tracker->prefixes; next = next->next) {
        int order = bytes_compare(name, CONTAINER_OF(next, struct prefix_use, in_tracker)->name);
        if (order == 0)
            return true;
        if (order < 0)
            break;
    }
    struct prefix_use *use = memory_alloc(MEMORY_BUFFERS, sizeof *use);
    struct prefix *prefix = use ? need_prefix(name) : NULL;
    if (!prefix) {
        memory_free(MEMORY_BUFFERS, use);
        return false;
    }
    *use =
        (struct prefix_use){.tracker = tracker, .prefix = prefix, .name = dict_key(&prefix->node)};
    count_if_without_prefixes(tracker, 1);
    cds_list_add_tail(&use->in_tracker, next);
    cds_list_add_tail(&use->in_prefix, &prefix->uses);
    return true;
}

void broadcast_leave(struct tracker *tracker)
{
    struct prefix_use *use, *next;
    cds_list_for_each_entry_safe (use, next, &tracker->prefixes, in_tracker) {
        if (fanout.next == &use->in_prefix)
            fanout.next = fanout.next->next;
        cds_list_del(&use->in_prefix);
        cds_list_del(&use->in_tracker);
        count_if_without_prefixes(tracker, -1);
        if (cds_list_empty(&use->prefix->uses)) {
            forget_matches(use->prefix);
            dict_remove(&prefixes, &use->prefix->node);
            count_prefix(use->prefix, -1);
            memory_free(MEMORY_BUFFERS, use->prefix);
        }
        memory_free(MEMORY_BUFFERS, use);
    }
}

static struct match read_change(const char *at)
{
    struct change_header header;
    memcpy(&header, at, sizeof header);
    return (struct match){.writer_id = header.writer_id,
                          .key = {at + sizeof header, header.length}};
}

static void add_to_prefixes(const struct match *match)
{
    for (size_t length = 0; length <= MIN(match->key.length, PREFIX_BYTES_MAX); length++) {
        struct prefix *prefix =
            prefixes_of_length[length] ? find((struct bytes){match->key.data, length}) : NULL;
        if (!prefix)
            continue;
        if (cds_list_empty(&prefix->in_matched))
            cds_list_add(&prefix->in_matched, &fanout.matched);
        buffer_append(&prefix->matches, (struct bytes){(const char *)match, sizeof *match});
    }
}

static void send_matches(const struct prefix_use *use, struct reply *keys, bool is_for_expiry)
{
    const struct buffer *matches = &use->prefix->matches;
    size_t count = 0;
    reply_rollback(keys, 0);
    for (size_t at = 0; at < matches->length; at += sizeof(struct match)) {
        const struct match *match = (void *)(matches->data + at);
        if (tracker_wants_changes_by(use->tracker, match->writer_id)) {
            reply_bulk(keys, match->key);
            count++;
        }
    }
    output_push_cost += matches->length; /* for the encoding, whichever core writes the push */
    reply_aggregate_at(keys, 0, AS_ARRAY, count);
    if (matches->failed || reply_has_failed(keys))
        tracker_kill(use->tracker);
    else if (count)
        tracker_send(use->tracker, buffer_bytes(&keys->text), is_for_expiry);
}

static void begin_fanout(const struct push_message *message)
{
    CDS_INIT_LIST_HEAD(&fanout.matched);
    for (const char *at = message->data; at < message->data + message->length;) {
        struct match match = read_change(at);
        add_to_prefixes(&match);
        at = match.key.data + match.key.length;
    }
}

static void deliver(struct push_message *message)
{
    if (!fanout.has_begun)
        begin_fanout(message);
    struct reply keys = {.protocol = 2};
    while (!cds_list_empty(&fanout.matched) && !push_queue_suspend_delivery()) {
        struct prefix *prefix = cds_list_first_entry(&fanout.matched, struct prefix, in_matched);
        struct cds_list_head *use = fanout.next ? fanout.next : prefix->uses.next;
        if (use == &prefix->uses) {
            forget_matches(prefix);
            continue;
        }
        fanout.next = use->next;
        send_matches(CONTAINER_OF(use, struct prefix_use, in_prefix), &keys,
                     message->is_for_expiry);
    }
    fanout.has_begun = !cds_list_empty(&fanout.matched);
    reply_free(&keys);
}

static void post_batch(void)
{
    struct push_message header = {.deliver = deliver, .is_for_expiry = batch.is_for_expiry};
    struct core_set cores = {0};
    core_set_merge(&cores, &cores_with_prefixes);
    bool is_posted = !batch.changes.failed;
    for (unsigned core; is_posted && batch.changes.length && core_set_take(&cores, &core);)
        is_posted = push_queue_post_to_many(core, &header, buffer_bytes(&batch.changes),
                                            LOAD_RELAXED(broadcast_trackers_of_core[core]));
    if (!is_posted)
        trackers_kill_all();
    buffer_free(&batch.changes);
    batch.is_for_expiry = false;
}

static void on_flush_mail(struct mail *flush_mail)
{
    (void)flush_mail;
    batch.flush_is_posted = false;
    post_batch();
}

/* Detects a duplicate, because one command often reports several events for the same key. */
static bool repeats_last_change(struct bytes key, uint64_t writer_id)
{
    if (!batch.changes.length)
        return false;
    struct match last = read_change(batch.changes.data + batch.last_at);
    return last.writer_id == writer_id && bytes_equal(last.key, key);
}

void broadcast_add_change(struct bytes key, uint64_t writer_id, bool is_for_expiry)
{
    struct core_set cores = {0};
    unsigned core;
    core_set_merge(&cores, &cores_with_prefixes);
    if (!core_set_take(&cores, &core) || repeats_last_change(key, writer_id))
        return;
    batch.last_at = batch.changes.length;
    batch.is_for_expiry |= is_for_expiry;
    struct change_header header = {.writer_id = writer_id, .length = key.length};
    buffer_append(&batch.changes, (struct bytes){(const char *)&header, sizeof header});
    buffer_append(&batch.changes, key);
    if (batch.changes.length > BATCH_BYTES_MAX || batch.changes.failed) {
        post_batch();
    } else if (!batch.flush_is_posted) {
        batch.flush_is_posted = true;
        mail_post(core_index(), &batch.flush_mail);
    }
}
