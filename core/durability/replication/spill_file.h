/* Where a primary's snapshot waits for its load: a queue of bytes whose oldest can go to a nameless
 * file in `dir`. Core 0 uses it, and a thread of its own waits for the disk.
 *
 * While it is busy, it may be begun, added to, asked for its room and cleared, and nothing else. */
#pragma once

#include "core/base/bytes.h"

/* For one that is empty. `wake` runs on any thread, each time that it stops being busy. */
void spill_file_begin(void (*wake)(void));
bool spill_file_is_busy(void);

/* False if memory has run out. */
MUST_CHECK bool spill_file_add(struct bytes data);
uint64_t spill_file_bytes_in_memory(void);
/* Sends what is in memory to the disk, if that is much. Not once reading has begun. False if the
 * disk has refused, and memory holds all that a snapshot may take. */
bool spill_file_make_room(void);
bool spill_file_has_room(void);

enum spill_file_state {
    SPILL_FILE_HAS_BYTES, /* `piece` has some of the oldest */
    SPILL_FILE_FETCHES,   /* it has become busy */
    SPILL_FILE_EMPTY,
    SPILL_FILE_FAILED, /* the file could not be read back */
};

enum spill_file_state spill_file_peek(struct bytes *piece);
/* At most as much as was last peeked. */
void spill_file_advance(size_t length);
/* It may become busy. */
void spill_file_clear(void);
