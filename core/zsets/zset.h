/* A sorted set: distinct members in order of score, and of their bytes within a score. It is read
 * and changed under its key's lock. A rank counts from 0 at the lowest. No score is NaN.
 *
 * A small set is a single block, which moves as it grows: whatever takes a `struct zset **` may
 * change the pointer, even when it fails, and the key's item must then be told (item_set_object).
 * When memory runs out a function returns false or NULL, and the members are as they were. */
#pragma once

#include "core/base/bytes.h"

struct zset;

enum zset_direction { ZSET_UPWARDS, ZSET_DOWNWARDS };

/* `member` lasts until the visitor returns. False ends the walk. */
typedef bool zset_visitor(struct bytes member, double score, void *context);

MUST_CHECK struct zset *zset_new(void);
/* In slices if it is large. Takes NULL. */
void zset_free(struct zset *zset);

size_t zset_count(const struct zset *zset);
/* False if there is no such member. */
MUST_CHECK bool zset_score(const struct zset *zset, struct bytes member, double *score);

/* Adds the member, or gives it that score; zset_count tells which it was. */
MUST_CHECK bool zset_put(struct zset **zset, struct bytes member, double score);

/* Visits at most `count` members, starting with the one at `rank`. False if the visitor ended the
 * walk. */
bool zset_visit(const struct zset *zset, size_t rank, size_t count, enum zset_direction direction,
                zset_visitor *visit, void *context);
