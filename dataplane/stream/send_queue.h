/* The bytes that a stream has been given and has not yet delivered; all zero is an empty queue.
 *
 * It is a list of chunks. A chunk holds copied bytes, or points into a blob that it keeps alive.
 * An empty queue holds no memory: chunks return to a small cache of the thread's own, so a steady
 * exchange of requests and replies never reaches malloc. */
#pragma once

#include <sys/uio.h>

#include "core/base/blob.h"

struct send_chunk;

struct send_queue {
    struct send_chunk *first, *last;
    struct send_chunk *cursor; /* where the latest search ended, or NULL */
    size_t cursor_offset;      /* of that chunk's first byte, from the front */
    size_t length;
};

/* Both leave the queue as it was if memory runs out. `part` lies within `blob`. */
MUST_CHECK bool send_queue_append(struct send_queue *queue, struct bytes data);
MUST_CHECK bool send_queue_append_blob(struct send_queue *queue, struct blob *blob,
                                       struct bytes part);

/* The bytes that lie together from that offset on, which is in the queue. Going on from the
 * previous call costs no search. */
struct bytes send_queue_at(struct send_queue *queue, size_t offset);
/* Describes the front of the queue, until its next change. Returns how many vectors it set. */
size_t send_queue_view(const struct send_queue *queue, struct iovec *vectors, size_t vectors_max);

/* Takes `length` bytes, which it has, off the front. */
void send_queue_drop(struct send_queue *queue, size_t length);
void send_queue_clear(struct send_queue *queue);

/* Frees the calling thread's spare chunks. Call it before the thread ends. */
void send_queue_release_cache(void);
