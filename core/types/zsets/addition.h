/* Adds members to a sorted set, for ZADD, ZINCRBY and GEOADD. */
#pragma once

#include "core/engine/command/call.h"

/* The arguments from `first` on are groups of `stride`: those that give a score, then a member. */
struct zset_addition {
    unsigned rules;      /* of enum zset_rule */
    bool counts_changes; /* the CH option */
    size_t first, stride;
    /* Reads the score of the group that starts at `argument`. Returns false if it has replied with
     * an error. */
    bool (*read_score)(struct call *call, size_t argument, double *score);
};

/* Reads every score, then adds the members to the key in argument 1, and replies. */
void zset_add_and_reply(struct call *call, const struct zset_addition *addition);
