/* The bytes that a stream has been given and has not yet delivered; all zero is an empty queue.
 *
 * It is a list of chunks. A chunk holds copied bytes, or points into a blob that it keeps alive.
 * An empty queue holds no memory: chunks return to a small cache of the thread's own, so a steady
 * exchange of requests and replies never reaches malloc. */
#pragma once

#include <sys/uio.h>

#include "core/base/blob.h"

struct buffer_chunk;

struct buffer_chain {
    struct buffer_chunk *first, *last;
    struct buffer_chunk *cursor; /* where the latest search ended, or NULL */
    size_t cursor_offset;        /* of that chunk's first byte, from the front */
    size_t length;
};

/* Both leave the queue as it was if memory runs out. `part` lies within `blob`. */
MUST_CHECK bool buffer_chain_append(struct buffer_chain *queue, struct bytes data);
MUST_CHECK bool buffer_chain_append_blob(struct buffer_chain *queue, struct blob *blob,
                                         struct bytes part);

/* The bytes that lie together from that offset on, which is in the queue. Going on from the
 * previous call costs no search. */
struct bytes buffer_chain_at(struct buffer_chain *queue, size_t offset);
/* Returns the contiguous bytes at the front of the queue, or no bytes if the queue is empty. */
static inline struct bytes buffer_chain_front(struct buffer_chain *queue)
{
    return queue->length ? buffer_chain_at(queue, 0) : BYTES("");
}
/* Describes the front of the queue, until its next change. Returns how many vectors it set. */
size_t buffer_chain_view(const struct buffer_chain *queue, struct iovec *vectors,
                         size_t vectors_max);

/* Takes `length` bytes, which it has, off the front. */
void buffer_chain_drop(struct buffer_chain *queue, size_t length);
void buffer_chain_clear(struct buffer_chain *queue);

/* Frees the calling thread's spare chunks. Call it before the thread ends. */
void buffer_chain_release_cache(void);
