/* A buffer chain: a FIFO queue of bytes that never moves them as it grows. The transports use it as
 * their send queue. A zeroed struct is an empty queue. One thread at a time may use it.
 *
 * The queue is a list of chunks. A chunk holds copied bytes, or points into a blob of which it
 * holds a reference. An empty queue holds no memory: freed chunks go to a small per-thread cache,
 * so a steady exchange of requests and replies never reaches malloc. A long queue gets larger
 * chunks, which are not cached. */
#pragma once

#include <sys/uio.h>

#include "core/base/blob.h"

/* The most that one thread's cache of chunks holds. */
#define BUFFER_CHAIN_CACHE_BYTES (672 * KIB)

struct buffer_chunk;

struct buffer_chain {
    struct buffer_chunk *first, *last;
    struct buffer_chunk *cursor; /* the chunk that buffer_chain_at found last, or NULL */
    size_t cursor_offset;        /* the queue offset of the cursor's first byte */
    size_t length;
};

/* Both functions return false, and leave the queue unchanged, if memory runs out. `part` must lie
 * within `blob`. */
MUST_CHECK bool buffer_chain_append(struct buffer_chain *queue, struct bytes data);
MUST_CHECK bool buffer_chain_append_blob(struct buffer_chain *queue, struct blob *blob,
                                         struct bytes part);

/* Like buffer_chain_append, whose memory counts as MEMORY_CLIENTS, for a queue of the server's own.
 * A queue is filled by only one of the two. */
MUST_CHECK bool buffer_chain_append_for_server(struct buffer_chain *queue, struct bytes data);

/* Returns the contiguous bytes that start at `offset`, which must be within the queue. A call that
 * continues from the previous one needs no search. */
struct bytes buffer_chain_at(struct buffer_chain *queue, size_t offset);
/* Returns the contiguous bytes at the front of the queue, or no bytes if the queue is empty. */
static inline struct bytes buffer_chain_front(struct buffer_chain *queue)
{
    return queue->length ? buffer_chain_at(queue, 0) : BYTES("");
}
/* Returns the blob in which the bytes at the front lie, or NULL if they are a copy. */
struct blob *buffer_chain_front_blob(const struct buffer_chain *queue);
/* Fills `vectors` with the chunks at the front of the queue, and returns how many it has filled.
 * They are valid until the queue next changes. */
size_t buffer_chain_view(const struct buffer_chain *queue, struct iovec *vectors,
                         size_t vectors_max);

/* Removes `length` bytes from the front. The queue must hold at least that many. */
void buffer_chain_drop(struct buffer_chain *queue, size_t length);
void buffer_chain_clear(struct buffer_chain *queue);

/* Frees the calling thread's spare chunks. Every thread that drops or clears bytes must call this
 * before it ends. */
void buffer_chain_release_cache(void);
