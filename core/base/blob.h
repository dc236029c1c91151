/* A large string, shared by count between the keyspace and the send queues, so that a reply
 * need not copy it. Any thread may hold and release one. Its bytes change only while it has a
 * single holder. */
#pragma once

#include "core/base/bytes.h"

struct blob {
    uint64_t refcount;
    size_t length;
    char data[];
};

/* Has one holder. The bytes are not set. */
MUST_CHECK struct blob *blob_new(size_t length);
MUST_CHECK struct blob *blob_copy(struct bytes content);

/* Trades the caller's hold for a blob that nobody else holds, with the same bytes, zero-filled up
 * to `length` if that is longer. Repeated growth is amortised. On failure the hold stays. */
MUST_CHECK struct blob *blob_make_writable(struct blob *blob, size_t length);

void blob_hold(struct blob *blob);
void blob_release(struct blob *blob);

static inline struct bytes blob_bytes(const struct blob *blob)
{
    return (struct bytes){blob->data, blob->length};
}
