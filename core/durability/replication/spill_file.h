/* The queue in which a primary's snapshot waits to be loaded. Its oldest bytes can be spilled to an
 * unlinked temporary file in `dir`. Core 0 uses the queue, and a background I/O thread does the
 * disk operations.
 *
 * The queue is busy during a disk operation. spill_file_make_room, spill_file_peek and
 * spill_file_advance must not be called then. */
#pragma once

#include "core/base/bytes.h"

/* Prepares the queue, which must be empty. `wake` runs on any thread when a disk operation ends. */
void spill_file_begin(void (*wake)(void));
bool spill_file_is_busy(void);

/* Appends to the queue. Returns false if memory has run out. */
MUST_CHECK bool spill_file_add(struct bytes data);
uint64_t spill_file_bytes_in_memory(void);
/* Starts writing the bytes in memory to disk, if there are enough. Do not call this once reading
 * has begun. Returns false if the disk has failed and the memory limit of sync_buffer.h is
 * reached. */
bool spill_file_make_room(void);
bool spill_file_has_room(void);

enum spill_file_state {
    SPILL_FILE_HAS_BYTES, /* `piece` holds some of the oldest bytes */
    SPILL_FILE_FETCHES,   /* the queue has become busy reading the file */
    SPILL_FILE_EMPTY,
    SPILL_FILE_FAILED, /* the file could not be read back */
};

enum spill_file_state spill_file_peek(struct bytes *piece);
/* Removes `length` bytes, at most as many as the last peek has returned. */
void spill_file_advance(size_t length);
/* Empties the queue, which may make it busy. */
void spill_file_clear(void);
