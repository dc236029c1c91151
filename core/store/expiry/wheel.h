/* The expires table: a hierarchical timing wheel of hints, one for each shard and database.
 *
 * A hint is just a key's 32-bit hash, and says "look at this key no later than its deadline". The
 * item is the truth: whoever takes a hint removes the key if it is dead, files the hint again if it
 * is not, and drops it if the key is gone.
 *
 * A deadline is filed in a slot whose width suits its distance: one millisecond up to 128 ms away,
 * and 32 times wider at each level above. A slot's hints go into chunks, each of which knows its
 * earliest and latest deadline, and a heap orders the chunks by when they are due. So the wheel has
 * no hand and no tick: it costs nothing while nothing is due, and a jump of the clock is no event.
 * A chunk with a single deadline is due exactly then, however far away. One with a spread is due a
 * little early, by a part of the spread that differs from chunk to chunk, so that a huge slot moves
 * down a level gradually and ahead of time.
 *
 * Chunks are blocks of the arena, so that they are compacted, and go back to the system in the
 * cores' own slices and as huge pages.
 *
 * Everything here needs the shard's lock. All zero is an empty wheel, which holds no memory. */
#pragma once

#include "core/base/random.h"

enum { WHEEL_LEVELS = 13 };

struct wheel_chunk;
struct wheel_node;

struct wheel {
    uint64_t entry_count;
    const void *last_chunk, *last_hash; /* only for wheel_prefetch_for_write */
    struct wheel_node *heap;
    uint32_t chunk_count, heap_capacity;
    struct wheel_chunk **open[WHEEL_LEVELS]; /* by slot: the chunk that is being filled */
};

/* False if memory has run out. */
MUST_CHECK bool wheel_add(struct wheel *wheel, uint32_t hash, int64_t deadline_ms, int64_t now_ms);

/* A prefetch for wheel_add, which needs no lock. It guesses that the deadline is like the last. */
void wheel_prefetch_for_write(const struct wheel *wheel);

/* There are hints to take once the time is past this. INT64_MAX if the wheel is empty. */
int64_t wheel_due_ms(const struct wheel *wheel);

/* Removes up to `limit` hints that are due, earliest first, and returns how many. */
size_t wheel_take(struct wheel *wheel, int64_t now_ms, uint32_t *hashes, size_t limit);

/* An estimate of how many are due. */
uint64_t wheel_backlog(const struct wheel *wheel, int64_t now_ms);

/* Any hint of a wheel that is not empty. It can be dropped until the wheel next changes. */
struct wheel_sample {
    uint32_t hash, position, index;
};

struct wheel_sample wheel_sample(const struct wheel *wheel, struct random *random);
void wheel_drop(struct wheel *wheel, struct wheel_sample sample);

/* For a round of core/store/heap/blocks.h: moves a few chunks out of draining pages. `cursor`
 * starts at 0, and so does the one returned when all have been seen. */
uint32_t wheel_move_chunks(struct wheel *wheel, uint32_t cursor);

/* Empties the wheel at once, and frees its memory in slices. */
void wheel_clear(struct wheel *wheel);
