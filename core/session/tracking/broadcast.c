#include "core/session/tracking/broadcast.h"

#include "core/base/dict.h"
#include "core/runtime/core_set.h"
#include "core/runtime/stats/metric.h"
#include "core/services/pubsub/push_queue.h"

enum { GATHERED_BYTES_MAX = 64 * KIB };

/* Stands, unaligned, before each name. */
struct note {
    uint64_t writer_id;
    size_t length;
};

struct match {
    uint64_t writer_id;
    struct bytes key;
};

struct prefix {
    struct cds_list_head uses;
    struct buffer matches; /* these two during a delivery */
    struct prefix *next_matched;
    struct dict_node node;
};

static void on_bell(struct mail *bell);

static struct core_set cores_with_prefixes;

static _Thread_local struct dict prefixes = {.kind = MEMORY_BUFFERS};
static _Thread_local uint32_t prefixes_of_length[PREFIX_BYTES_MAX + 1];

static _Thread_local struct {
    struct buffer notes;
    size_t last_at;
    bool is_for_expiry, bell_is_posted;
    struct mail bell;
} gathered = {.bell.deliver = on_bell};

METRIC(tracking_total_prefixes, "stats", METRIC_GAUGE,
       "Prefixes that clients track, counted once on each core.")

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
    count_prefix(prefix, 1);
    return prefix;
}

bool broadcast_join(struct tracker *tracker, struct bytes name)
{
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
    cds_list_add_tail(&use->in_tracker, next);
    cds_list_add_tail(&use->in_prefix, &prefix->uses);
    return true;
}

void broadcast_leave(struct tracker *tracker)
{
    struct prefix_use *use, *next;
    cds_list_for_each_entry_safe (use, next, &tracker->prefixes, in_tracker) {
        cds_list_del(&use->in_prefix);
        if (cds_list_empty(&use->prefix->uses)) {
            dict_remove(&prefixes, &use->prefix->node);
            count_prefix(use->prefix, -1);
            memory_free(MEMORY_BUFFERS, use->prefix);
        }
        memory_free(MEMORY_BUFFERS, use);
    }
}

static struct match read_note(const char *at)
{
    struct note note;
    memcpy(&note, at, sizeof note);
    return (struct match){.writer_id = note.writer_id, .key = {at + sizeof note, note.length}};
}

static void add_to_prefixes(const struct match *match, struct prefix **matched)
{
    for (size_t length = 0; length <= MIN(match->key.length, PREFIX_BYTES_MAX); length++) {
        struct prefix *prefix =
            prefixes_of_length[length] ? find((struct bytes){match->key.data, length}) : NULL;
        if (!prefix)
            continue;
        if (!prefix->matches.length && !prefix->matches.failed) {
            prefix->next_matched = *matched;
            *matched = prefix;
        }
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
        if (tracker_hears(use->tracker, match->writer_id)) {
            reply_bulk(keys, match->key);
            count++;
        }
    }
    reply_aggregate_at(keys, 0, AS_ARRAY, count);
    if (matches->failed || reply_has_failed(keys))
        tracker_kill(use->tracker);
    else if (count)
        tracker_send(use->tracker, buffer_bytes(&keys->text), is_for_expiry);
}

static void deliver(struct push_message *letter)
{
    struct prefix *matched = NULL;
    for (const char *at = letter->data; at < letter->data + letter->length;) {
        struct match match = read_note(at);
        add_to_prefixes(&match, &matched);
        at = match.key.data + match.key.length;
    }
    struct reply keys = {.protocol = 2};
    for (; matched; matched = matched->next_matched) {
        const struct prefix_use *use;
        cds_list_for_each_entry (use, &matched->uses, in_prefix)
            send_matches(use, &keys, letter->is_for_expiry);
        buffer_free(&matched->matches);
    }
    reply_free(&keys);
}

static void post_gathered(void)
{
    struct push_message heading = {.deliver = deliver, .is_for_expiry = gathered.is_for_expiry};
    struct core_set cores = {0};
    core_set_merge(&cores, &cores_with_prefixes);
    bool is_posted = !gathered.notes.failed;
    for (unsigned core; is_posted && gathered.notes.length && core_set_take(&cores, &core);)
        is_posted = push_queue_post(core, &heading, buffer_bytes(&gathered.notes));
    if (!is_posted)
        trackers_kill_all();
    buffer_free(&gathered.notes);
    gathered.is_for_expiry = false;
}

static void on_bell(struct mail *bell)
{
    (void)bell;
    gathered.bell_is_posted = false;
    post_gathered();
}

/* A command often announces several events of one key. */
static bool repeats_last_note(struct bytes key, uint64_t writer_id)
{
    if (!gathered.notes.length)
        return false;
    struct match last = read_note(gathered.notes.data + gathered.last_at);
    return last.writer_id == writer_id && bytes_equal(last.key, key);
}

void broadcast_note(struct bytes key, uint64_t writer_id, bool is_for_expiry)
{
    struct core_set cores = {0};
    unsigned core;
    core_set_merge(&cores, &cores_with_prefixes);
    if (!core_set_take(&cores, &core) || repeats_last_note(key, writer_id))
        return;
    gathered.last_at = gathered.notes.length;
    gathered.is_for_expiry |= is_for_expiry;
    struct note note = {.writer_id = writer_id, .length = key.length};
    buffer_append(&gathered.notes, (struct bytes){(const char *)&note, sizeof note});
    buffer_append(&gathered.notes, key);
    if (gathered.notes.length > GATHERED_BYTES_MAX || gathered.notes.failed) {
        post_gathered();
    } else if (!gathered.bell_is_posted) {
        gathered.bell_is_posted = true;
        mail_post(core_index(), &gathered.bell);
    }
}
