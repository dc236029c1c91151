/* A run of positions within a list or sorted set. */
#pragma once

#include "core/base/base.h"

struct span {
    size_t first, count;
};

/* Converts an inclusive range as clients give it. A negative index counts from the end, and the
 * range is clamped to the length. */
static inline struct span span_between(int64_t start, int64_t stop, size_t length)
{
    int64_t size = (int64_t)length;
    start = start < 0 ? MAX(start + size, 0) : start;
    stop = stop < 0 ? stop + size : MIN(stop, size - 1);
    return start > stop ? (struct span){0}
                        : (struct span){(size_t)start, (size_t)(stop - start + 1)};
}
