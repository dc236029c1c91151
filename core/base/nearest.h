/* Finds the name that a mistyped word was likeliest meant to be. */
#pragma once

#include "core/base/bytes.h"

struct nearest {
    struct bytes typed;
    const char *name; /* the best so far; NULL while none is near enough to be worth offering */
    size_t edits;
};

struct nearest nearest_start(struct bytes typed);
/* `name` is in lower case. */
void nearest_consider(struct nearest *nearest, const char *name);
