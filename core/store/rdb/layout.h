/* Finds the end of an RDB value without decoding it, by following a description of its layout. A
 * layout is a text with one character for each part:
 *
 *     s        a string
 *     l        a length
 *     1 to 9   that many bytes
 *     t        a score as text
 *     m        a module's data: tagged values, up to the tag that ends them
 *     (...)    a length, and then the enclosed parts that many times; groups may be nested
 *
 * For example, "(s8)" is a count, followed by that many pairs of a string and eight bytes. */
#pragma once

#include "core/store/rdb/input.h"

enum { RDB_LAYOUT_DEPTH_MAX = 4 };

/* Where to resume in a value that has arrived in part. All zero is the start of a value. */
struct rdb_layout_cursor {
    size_t offset; /* in the value */
    size_t part;   /* in the layout */
    unsigned depth;
    struct {
        size_t first_part;
        uint64_t repeats_left;
    } groups[RDB_LAYOUT_DEPTH_MAX];
};

/* Advances the input, which is at the start of a value, to the end of that value, and resets the
 * cursor. If the fault is rdb_is_cut_short, call again with the same cursor and a longer input. The
 * parts that were complete are not read again, so the total time is linear. */
void rdb_skip_layout(struct rdb_layout_cursor *cursor, struct rdb_input *input, const char *layout);
