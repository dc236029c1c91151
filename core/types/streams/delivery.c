#include "core/types/streams/delivery.h"

enum { LOGGED_IDS_MAX = 32, XCLAIM_OTHER_WORDS = 11 };

void delivery_begin(struct delivery *delivery, struct call *call)
{
    delivery->call = call;
    delivery->reply_start = reply_mark(call->reply);
    delivery->has_failed = false;
    delivery->visit_count = delivery->edit_count = 0;
    delivery->visits = delivery->first_visits;
    delivery->visit_capacity = ARRAY_COUNT(delivery->first_visits);
    delivery->edits = delivery->first_edits;
    delivery->edit_capacity = ARRAY_COUNT(delivery->first_edits);
}

/* Doubles a full array, which starts out in the storage `first`. On failure it stays as it is. */
OUT_OF_LINE static void *grow(struct delivery *delivery, void *array, const void *first,
                              size_t *capacity, size_t element_size)
{
    size_t size = *capacity * element_size;
    void *grown = memory_realloc(MEMORY_BUFFERS, array == first ? NULL : array, 2 * size);
    delivery->has_failed |= !grown;
    if (!grown)
        return array;
    *capacity *= 2;
    return array == first ? memcpy(grown, first, size) : grown;
}

struct group_visit *delivery_visit(struct delivery *delivery, const struct key *key,
                                   struct group *group, const struct bytes *consumer_name)
{
    if (unlikely(delivery->visit_count == delivery->visit_capacity))
        delivery->visits = grow(delivery, delivery->visits, delivery->first_visits,
                                &delivery->visit_capacity, sizeof *delivery->visits);
    if (delivery->has_failed)
        return NULL;
    struct consumer *consumer =
        consumer_name ? names_find(&group->consumers, *consumer_name) : NULL;
    bool is_new = consumer_name && !consumer;
    if (is_new && !(consumer = group_add_consumer(group, *consumer_name, delivery->call->now_ms))) {
        delivery->has_failed = true;
        return NULL;
    }
    struct group_visit *visit = &delivery->visits[delivery->visit_count++];
    *visit = (struct group_visit){.key = *key,
                                  .group = group,
                                  .consumer = consumer,
                                  .is_consumer_new = is_new,
                                  .old_last_id = group->last_id,
                                  .old_entries_read = group->entries_read,
                                  .first_edit = delivery->edit_count};
    return visit;
}

static struct pending_edit *add_edit(struct delivery *delivery)
{
    if (unlikely(delivery->edit_count == delivery->edit_capacity))
        delivery->edits = grow(delivery, delivery->edits, delivery->first_edits,
                               &delivery->edit_capacity, sizeof *delivery->edits);
    if (delivery->has_failed || reply_has_failed(delivery->call->reply))
        return NULL;
    return &delivery->edits[delivery->edit_count++];
}

bool delivery_assign(struct delivery *delivery, struct entry_id id, int64_t delivery_ms,
                     int64_t delivery_count)
{
    const struct group_visit *visit = &delivery->visits[delivery->visit_count - 1];
    struct pending_edit *edit = add_edit(delivery);
    if (!edit)
        return false;
    edit->after =
        (struct pending_entry){.id = id,
                               .rank = group_next_rank(visit->group, visit->consumer, delivery_ms),
                               .delivery_count = delivery_count,
                               .owner = visit->consumer};
    delivery->has_failed = !group_put_pending(visit->group, &edit->after, &edit->before);
    return !delivery->has_failed;
}

bool delivery_remove(struct delivery *delivery, struct entry_id id)
{
    struct pending_edit *edit = add_edit(delivery);
    if (edit)
        edit->before = edit->after =
            (struct pending_entry){.id = id, .delivery_count = NOT_PENDING};
    return edit;
}

static size_t edits_end(const struct delivery *delivery, size_t visit)
{
    return visit + 1 < delivery->visit_count ? delivery->visits[visit + 1].first_edit
                                             : delivery->edit_count;
}

static bool is_removal(const struct pending_edit *edit)
{
    return edit->after.delivery_count == NOT_PENDING;
}

/* All records are restored before any index is cleaned, since one ID may have been edited twice. */
OUT_OF_LINE static void undo(const struct delivery *delivery)
{
    for (size_t i = delivery->visit_count; i-- > 0;) {
        const struct group_visit *visit = &delivery->visits[i];
        for (size_t at = edits_end(delivery, i); at-- > visit->first_edit;)
            if (!is_removal(&delivery->edits[at]))
                group_restore_pending(visit->group, &delivery->edits[at].before);
        visit->group->last_id = visit->old_last_id;
        visit->group->entries_read = visit->old_entries_read;
    }
    for (size_t i = delivery->visit_count; i-- > 0;) {
        const struct group_visit *visit = &delivery->visits[i];
        for (size_t at = visit->first_edit; at < edits_end(delivery, i); at++)
            group_unindex(visit->group, &delivery->edits[at].after);
        if (visit->is_consumer_new)
            group_remove_consumer(visit->group, visit->consumer);
    }
}

/* Logs one XCLAIM for the first edits that have the same time and count. Returns their number. */
static size_t log_claims(struct call *call, const struct group_visit *visit,
                         const struct pending_edit *edits, size_t edit_count)
{
    char ids[LOGGED_IDS_MAX][ID_TEXT_MAX], time[INTEGER_TEXT_MAX], deliveries[INTEGER_TEXT_MAX];
    struct bytes words[LOGGED_IDS_MAX + XCLAIM_OTHER_WORDS] = {
        BYTES("XCLAIM"), visit->key.name, name_of(visit->group), name_of(visit->consumer),
        BYTES("0")};
    int64_t delivery_ms = rank_time_ms(edits->after.rank);
    size_t argc = 5, count = 0;
    for (; count < MIN(edit_count, (size_t)LOGGED_IDS_MAX) &&
           edits[count].after.delivery_count == edits->after.delivery_count &&
           rank_time_ms(edits[count].after.rank) == delivery_ms;
         count++)
        words[argc++] = id_format(ids[count], edits[count].after.id);
    words[argc++] = BYTES("TIME");
    words[argc++] = format_integer(time, delivery_ms);
    words[argc++] = BYTES("RETRYCOUNT");
    words[argc++] = format_integer(deliveries, edits->after.delivery_count);
    words[argc++] = BYTES("FORCE");
    words[argc++] = BYTES("JUSTID");
    call_log(call, argc, words);
    return count;
}

OUT_OF_LINE static void log_visit(struct call *call, const struct group_visit *visit,
                                  const struct pending_edit *edits, size_t edit_count)
{
    char id[ID_TEXT_MAX], entries_read[INTEGER_TEXT_MAX];
    const struct group *group = visit->group;
    struct bytes key = visit->key.name;
    if (visit->is_consumer_new)
        CALL_LOG(call, BYTES("XGROUP"), BYTES("CREATECONSUMER"), key, name_of(group),
                 name_of(visit->consumer));
    for (size_t at = 0; at < edit_count;) {
        if (is_removal(&edits[at]))
            CALL_LOG(call, BYTES("XACK"), key, name_of(group), id_format(id, edits[at++].after.id));
        else
            at += log_claims(call, visit, edits + at, edit_count - at);
    }
    if (!id_equals(group->last_id, visit->old_last_id))
        CALL_LOG(call, BYTES("XGROUP"), BYTES("SETID"), key, name_of(group),
                 id_format(id, group->last_id), BYTES("ENTRIESREAD"),
                 format_integer(entries_read, group->entries_read));
}

static void commit_visit(struct call *call, struct group_visit *visit,
                         const struct pending_edit *edits, size_t edit_count)
{
    for (const struct pending_edit *edit = edits; edit < edits + edit_count; edit++) {
        if (is_removal(edit))
            group_acknowledge(visit->group, edit->after.id);
        else
            group_unindex(visit->group, &edit->before);
    }
    if (visit->consumer) {
        visit->consumer->seen_ms = call->now_ms;
        if (visit->is_consumer_active)
            visit->consumer->active_ms = call->now_ms;
        else
            key_require_rdb_version(&visit->key, RDB_VERSION_SHARED);
        if (change_is_logged())
            log_visit(call, visit, edits, edit_count);
        call->is_logged = true;
    } else if (edit_count > 0) {
        key_require_rdb_version(&visit->key, RDB_VERSION_RELEASED_ENTRIES);
    }
    if (visit->is_consumer_new)
        call_changed_metadata(call, &visit->key, "xgroup-createconsumer");
    else if (edit_count > 0 || !id_equals(visit->group->last_id, visit->old_last_id))
        call_changed_metadata(call, &visit->key, NULL);
}

bool delivery_end(struct delivery *delivery)
{
    struct call *call = delivery->call;
    bool has_reply_failed = reply_has_failed(call->reply);
    bool stays = !delivery->has_failed && !has_reply_failed;
    for (size_t i = 0; stays && i < delivery->visit_count; i++) {
        struct group_visit *visit = &delivery->visits[i];
        commit_visit(call, visit, delivery->edits + visit->first_edit,
                     edits_end(delivery, i) - visit->first_edit);
    }
    if (!stays)
        undo(delivery);
    if (!stays && !has_reply_failed) {
        reply_rollback(call->reply, delivery->reply_start);
        call_out_of_memory(call);
    }
    if (delivery->visits != delivery->first_visits)
        memory_free(MEMORY_BUFFERS, delivery->visits);
    if (delivery->edits != delivery->first_edits)
        memory_free(MEMORY_BUFFERS, delivery->edits);
    return stays;
}
