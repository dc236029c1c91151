/* The order of a sorted set, and places within it. */
#pragma once

#include "core/base/bytes.h"

enum zset_direction { ZSET_UPWARDS, ZSET_DOWNWARDS };

/* `member` lasts until the visitor returns. False ends the walk. */
typedef bool zset_visitor(struct bytes member, double score, void *context);

/* A cut through the order: just below all that equals it, or just above. One by member alone makes
 * sense only where all scores are equal. */
struct zset_cut {
    double score;
    struct bytes member;
    enum { CUT_BY_BOTH, CUT_BY_SCORE, CUT_BY_MEMBER } by;
    bool is_above;
};

/* For an entry whose score does not decide the matter. */
static inline bool zset_tie_is_below(struct bytes member, const struct zset_cut *cut)
{
    return cut->by == CUT_BY_SCORE ? cut->is_above
                                   : bytes_compare(member, cut->member) < (int)cut->is_above;
}
