/* Where a primary's snapshot waits for its load: a queue of bytes whose oldest can go to a nameless
 * file in `dir`. Core 0 uses it, and a thread of its own waits for the disk.
 *
 * While it is busy, it may be begun, added to, asked for its room and cleared, and nothing else. */
#pragma once

#include "core/base/bytes.h"

/* For one that is empty. `wake` runs on any thread, each time that it stops being busy. */
void reservoir_begin(void (*wake)(void));
bool reservoir_is_busy(void);

/* False if memory has run out. */
MUST_CHECK bool reservoir_add(struct bytes data);
uint64_t reservoir_bytes_in_memory(void);
/* Sends what is in memory to the disk, if that is much. Not once reading has begun. False if the
 * disk has refused, and memory holds all that a snapshot may take. */
bool reservoir_make_room(void);
bool reservoir_has_room(void);

enum reservoir_state {
    RESERVOIR_HAS_BYTES, /* `piece` has some of the oldest */
    RESERVOIR_FETCHES,   /* it has become busy */
    RESERVOIR_EMPTY,
    RESERVOIR_FAILED, /* the file could not be read back */
};

enum reservoir_state reservoir_peek(struct bytes *piece);
/* At most as much as was last peeked. */
void reservoir_advance(size_t length);
/* It may become busy. */
void reservoir_clear(void);
