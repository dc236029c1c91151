/* What the sorted-set commands share. */
#pragma once

#include "core/engine/command/call.h"
#include "core/types/zsets/zset.h"

static inline struct zset *zset_at(const struct key *key)
{
    return item_object(key->item);
}

/* As strtod reads it, which is how Redis reads a bound or a weight for SORT: leading spaces and the
 * empty text pass, a zero byte ends it, and `is_out_of_range` tells of an overflow or underflow. */
MUST_CHECK bool zset_parse_loosely(struct bytes text, double *value, bool *is_out_of_range);

enum zset_layout { LAYOUT_MEMBERS, LAYOUT_FLAT, LAYOUT_PAIRS };

/* What WITHSCORES, or its absence, asks for in this protocol. */
static inline enum zset_layout zset_layout_for(const struct reply *reply, bool with_scores)
{
    return !with_scores ? LAYOUT_MEMBERS : reply->protocol == 2 ? LAYOUT_FLAT : LAYOUT_PAIRS;
}

/* The start of an array of so many entries, and entries that exist. */
void zset_reply_header(struct reply *reply, size_t count, enum zset_layout layout);
void zset_reply_entries(struct reply *reply, const struct zset *zset, struct span ranks,
                        enum zset_direction direction, enum zset_layout layout);

/* Gives the key its set back after a change, and announces the event. A set that is left empty
 * goes, with its key. */
void zset_changed(struct call *call, struct key *key, struct zset *zset, const char *event);
/* Removes ranks that exist, and does the same. */
void zset_drop_ranks(struct call *call, struct key *key, struct span ranks, const char *event);
/* Takes over `result`, puts it in the place of the key in argument 1, and replies with its size.
 * NULL stands for a failure to allocate. */
void zset_store(struct call *call, struct zset *result, const char *event);
