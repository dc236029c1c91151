/* What the load generator asks for, and the replies that it must get.
 *
 * A key is 16 bytes, and its value is those bytes repeated. Every key is written before any is
 * read, so each reply is known in full when its request is made. */
#pragma once

#include "core/base/buffer.h"

struct workload {
    int64_t keys, value_bytes, sets_percent, ttl_s;
};

struct workload_texts {
    struct buffer get, set, value; /* with blanks for the key and the value */
    size_t get_key_at, set_key_at, set_value_at, value_at, value_bytes;
};

MUST_CHECK bool workload_prepare(struct workload_texts *texts, const struct workload *workload);
void workload_free(struct workload_texts *texts);

/* Appends a request, and the reply to expect. */
void workload_add(const struct workload_texts *texts, uint64_t key, bool set,
                  struct buffer *requests, struct buffer *replies);
