/* Deferred frees, for whatever a lock-free reader may still be looking at.
 *
 * A core gathers what it retires in a batch, and hands the batch to liburcu, whose callback only
 * mails it back after a grace period. The batch then visits each core that owns some of its slots.
 * A lone core is the only reader, and frees at the end of its own turn.
 *
 * What is retired stops counting as used at once, so that waiting causes no further eviction. It
 * stays readable by the retiring core until its command ends. Retiring cannot fail. */
#pragma once

#include "core/base/base.h"

/* A heap slot of `size` bytes. `companion` is NULL, or a MEMORY_DATA block that must last as long
 * as the slot does. */
void retire_slot(void *slot, size_t size, void *companion);
/* Slots without companions, whose heap_slot_size comes to `bytes`. */
void retire_slots(void *const *slots, size_t count, size_t bytes);
void retire_page(void *page);
/* A MEMORY_DATA block. */
void retire_block(void *block);

/* From any thread. */
int64_t retired_bytes(void);

/* For the worker, while it holds no pointer to shared data: reports a quiescent state and moves
 * batches along. Returns when it should be called again at the latest. */
uint64_t retire_housekeeping(void);
/* Waits for a grace period, and frees or mails off all that this core has retired. */
void retire_flush(void);
