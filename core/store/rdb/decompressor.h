/* Decompresses a long LZF string as its bytes arrive. liblzf can only do that in one call. */
#pragma once

#include "core/base/bytes.h"

/* A zeroed struct is at the start of a string. */
struct decompressor {
    size_t length;           /* of the output so far */
    size_t literals_left;    /* in the current run of literal bytes */
    uint8_t reference[3];    /* a back reference that has arrived in part */
    uint8_t reference_bytes; /* how much of it */
};

/* Continues the output in `out`, which has room for `capacity` bytes in all. Returns false if the
 * input is damaged. With `is_last`, the output must then be complete. */
MUST_CHECK bool decompressor_add(struct decompressor *state, struct bytes input, bool is_last,
                                 char *out, size_t capacity);
