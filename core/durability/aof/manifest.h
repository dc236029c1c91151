/* The manifest of Redis 7's multi-part append-only file: a line for each part, such as
 *
 *     file appendonly.aof.1.base.rdb seq 1 type b
 *     file appendonly.aof.1.incr.aof seq 1 type i
 *
 * The base is loaded first, and then the increments in order. */
#pragma once

#include <limits.h>

#include "core/base/buffer.h"

enum part_type { PART_BASE = 'b', PART_INCREMENT = 'i', PART_HISTORY = 'h' };

struct part {
    char name[NAME_MAX + 1];
    int64_t sequence;
    enum part_type type;
};

/* A zeroed struct is an empty manifest. `parts.failed` is set if memory has run out. */
struct manifest {
    struct buffer parts;
};

static inline struct part *manifest_parts(const struct manifest *manifest, size_t *count)
{
    *count = manifest->parts.length / sizeof(struct part);
    return (void *)manifest->parts.data;
}

/* Adds a base at the front, and any other part at the end. */
void manifest_add(struct manifest *manifest, const struct part *part);
/* Returns the last part of that type, or NULL if there is none. */
const struct part *manifest_last(const struct manifest *manifest, enum part_type type);

/* On failure, `error` gets the line number and the cause. */
MUST_CHECK bool manifest_parse(struct manifest *manifest, struct bytes text, struct buffer *error);
void manifest_format(const struct manifest *manifest, struct buffer *out);
void manifest_free(struct manifest *manifest);
