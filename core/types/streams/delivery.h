/* A delivery is one command's changes to consumer groups: new consumers, last delivered IDs and
 * pending entries. The changes take effect as they are made, and an undo log makes them all or
 * nothing. If an allocation or the reply fails, delivery_end undoes them. Otherwise it announces
 * them, and logs them with explicit times and counts. */
#pragma once

#include "core/types/streams/access.h"

/* The part of a delivery that concerns one group. */
struct group_visit {
    struct key key;
    struct group *group;
    struct consumer *consumer; /* NULL for XNACK */
    bool is_consumer_new, is_consumer_active;
    struct entry_id old_last_id;
    int64_t old_entries_read;
    size_t first_edit;
};

/* `after.delivery_count` is NOT_PENDING for a removal, which is made only at the end. */
struct pending_edit {
    struct pending_entry before, after;
};

struct delivery {
    struct call *call;
    size_t reply_start;
    bool has_failed;
    size_t visit_count, visit_capacity, edit_count, edit_capacity;
    struct group_visit *visits, first_visits[2];
    struct pending_edit *edits, first_edits[32];
};

void delivery_begin(struct delivery *delivery, struct call *call);
/* Directs the calls that follow at this group, and at this consumer, which is created if it is new.
 * With a NULL name, delivery_assign releases entries, and the command is logged as it was received.
 * Returns NULL if memory has run out. */
struct group_visit *delivery_visit(struct delivery *delivery, const struct key *key,
                                   struct group *group, const struct bytes *consumer_name);

/* These functions return false if the delivery has failed, in which case the caller should stop. */
bool delivery_assign(struct delivery *delivery, struct entry_id id, int64_t delivery_ms,
                     int64_t delivery_count);
bool delivery_remove(struct delivery *delivery, struct entry_id id);

/* Returns true if the changes stay. If memory has run out, the reply becomes an error. */
bool delivery_end(struct delivery *delivery);

static inline int64_t one_more_delivery(int64_t count)
{
    return count + (count < INT64_MAX);
}
