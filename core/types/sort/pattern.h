/* SORT's BY and GET patterns, which name other keys: `prefix*suffix` a string,
 * `prefix*suffix->field` a hash's field, and `#` the element itself. */
#pragma once

#include "core/engine/command/call.h"
#include "core/types/hashes/hash.h"

/* All zero but `call` to begin with. Free `name` afterwards; if it has failed, so has a look-up. */
struct sort_lookup {
    struct call *call;
    struct buffer name;
    struct hash_field field;
};

static inline bool sort_pattern_names_keys(struct bytes pattern)
{
    return memchr(pattern.data, '*', strnlen(pattern.data, pattern.length));
}

/* The value's data is NULL if there is none. One that is longer than INTEGER_TEXT_MAX lasts for the
 * whole command, and any other until the next look-up. */
struct bytes sort_look_up(struct sort_lookup *lookup, struct bytes pattern, struct bytes element);

/* "BY" or "GET", if that option has a SORT or SORT_RO read keys that it does not name; else NULL.
 * Such a request takes all shards, and is only for a user who may read every key. */
const char *sort_option_beyond_keys(size_t argc, const struct bytes *argv);
/* The argument that names where the result is stored, or 0. */
size_t sort_destination(size_t argc, const struct bytes *argv);
