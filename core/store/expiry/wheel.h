/* The expires table is a hierarchical timing wheel. Each shard has one for each database.
 *
 * An expiry entry is just a key's 32-bit hash, and means "check this key no later than its
 * deadline". The item is authoritative: whoever takes an entry removes the key if it has expired,
 * adds the entry again if it is live, and drops the entry if the key is gone.
 *
 * An entry goes into a slot whose width suits the distance of its deadline: one millisecond up to
 * 128 ms away, and 32 times wider at each level above. A slot's entries are stored in chunks. Each
 * chunk knows its earliest and latest deadline, and a binary heap orders the chunks by due time. So
 * the wheel has no tick, costs nothing while nothing is due, and needs no special handling when the
 * clock jumps. A chunk with a single deadline is due exactly then, however far away that is. A
 * chunk with a range of deadlines is due early, by a fraction of the range that differs from chunk
 * to chunk, so that a huge slot moves down a level gradually and ahead of time.
 *
 * The slots of a level cost 1 KiB, and a chunk at least 64 bytes. So a wheel with few entries has
 * neither, and keeps each entry in a heap node of its own, which is due exactly at its deadline.
 *
 * Chunks are allocated from the arena's block heap. So they are defragmented, and their memory
 * returns to the system as huge pages, in the cores' own time slices.
 *
 * All functions need the shard's lock unless stated otherwise. An all-zero struct is an empty
 * wheel, which holds no memory. */
#pragma once

#include "core/base/random.h"

enum { WHEEL_LEVELS = 13 };

struct wheel_chunk;
struct wheel_node;

struct wheel {
    uint64_t entry_count;
    const void *last_chunk, *last_hash; /* only for wheel_prefetch_for_write */
    struct wheel_node *heap;
    uint32_t node_count, heap_capacity;
    bool has_slots;
    struct wheel_chunk **open[WHEEL_LEVELS]; /* for each slot, the chunk that is being filled */
};

/* Adds an expiry entry. Returns false if memory has run out. */
MUST_CHECK bool wheel_add(struct wheel *wheel, uint32_t hash, int64_t deadline_ms, int64_t now_ms);

/* Prefetches for wheel_add, assuming that the next deadline is close to the last one. It needs no
 * lock. */
void wheel_prefetch_for_write(const struct wheel *wheel);

/* Returns the time after which entries are due, or INT64_MAX if the wheel is empty. */
int64_t wheel_due_ms(const struct wheel *wheel);

/* Removes up to `limit` entries that are due, earliest first, and returns their number. */
size_t wheel_take(struct wheel *wheel, int64_t now_ms, uint32_t *hashes, size_t limit);

/* Estimates the number of entries that are due. */
uint64_t wheel_backlog(const struct wheel *wheel, int64_t now_ms);

/* A random entry of a wheel that is not empty. It may be passed to wheel_drop until the wheel next
 * changes. */
struct wheel_sample {
    uint32_t hash, position, index;
};

struct wheel_sample wheel_sample(const struct wheel *wheel, struct random *random);
void wheel_drop(struct wheel *wheel, struct wheel_sample sample);

/* Moves a few chunks out of draining pages, during a defragmentation pass
 * (core/store/heap/blocks.h). `cursor` starts at 0. Returns the next cursor, or 0 when all chunks
 * have been visited. */
uint32_t wheel_move_chunks(struct wheel *wheel, uint32_t cursor);

/* Empties the wheel at once, and frees its memory lazily. */
void wheel_clear(struct wheel *wheel);
