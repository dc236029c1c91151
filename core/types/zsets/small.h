/* A small sorted set: a pack of member, score, member, score ... in order. An offset is that of a
 * member, or the pack's end. */
#pragma once

#include "core/store/pack/pack.h"
#include "core/types/zsets/order.h"

/* 0 if there is no such member. */
size_t zset_small_find(const struct pack *pack, struct bytes member, double *score);
size_t zset_small_rank(const struct pack *pack, size_t at);
/* Passes the entries below the cut, from `at` on, and counts them. */
size_t zset_small_advance(const struct pack *pack, size_t *at, const struct zset_cut *cut);

MUST_CHECK bool zset_small_add(struct pack **pack, struct bytes member, double score);
MUST_CHECK bool zset_small_rescore(struct pack **pack, size_t at, struct bytes member,
                                   double score);

/* The entries exist. */
bool zset_small_visit(const struct pack *pack, size_t rank, size_t count,
                      enum zset_direction direction, zset_visitor *visit, void *context);
