/* A queue of bytes that may grow long, and is never copied for that. All zero is an empty one. */
#pragma once

#include "core/base/bytes.h"

struct spool {
    struct spool_piece *first, *last;
    size_t position; /* within `first` */
    uint64_t length;
};

/* False if memory has run out; it then holds only a part of `data`. */
MUST_CHECK bool spool_add(struct spool *spool, struct bytes data);
/* Some of the oldest bytes; empty if there are none. */
struct bytes spool_peek(const struct spool *spool);
/* At most as much as was last peeked. */
void spool_advance(struct spool *spool, size_t length);
void spool_clear(struct spool *spool);
/* Whether it holds as much as a snapshot may take in memory. */
bool spool_is_full(const struct spool *spool);
