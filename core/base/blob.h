/* A blob is a large reference-counted string. The keyspace and the send queues share it, so that a
 * reply need not copy it.
 *
 * Any thread may hold and release a blob. Its bytes may change only while it has one reference. */
#pragma once

#include "core/base/bytes.h"

struct blob {
    uint64_t refcount;
    size_t length;
    char data[];
};

/* Returns a blob with one reference and uninitialised bytes. */
MUST_CHECK struct blob *blob_new(size_t length);
MUST_CHECK struct blob *blob_copy(struct bytes content);

/* Exchanges the caller's reference for an unshared blob with the same bytes, zero-filled up to
 * `length` if that is longer. Repeated growth is amortised. On failure the caller keeps its
 * reference to the old blob. */
MUST_CHECK struct blob *blob_make_writable(struct blob *blob, size_t length);

void blob_hold(struct blob *blob);
void blob_release(struct blob *blob);

static inline struct bytes blob_bytes(const struct blob *blob)
{
    return (struct bytes){blob->data, blob->length};
}
