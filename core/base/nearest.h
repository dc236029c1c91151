/* Finds the name that is closest to a mistyped word, for "did you mean" suggestions. */
#pragma once

#include "core/base/bytes.h"

struct nearest {
    struct bytes typed;
    const char *name; /* the closest so far; NULL while none is close enough to suggest */
    size_t edits;
};

struct nearest nearest_start(struct bytes typed);
/* Compares one candidate, which must be in lower case, with the typed word. */
void nearest_consider(struct nearest *nearest, const char *name);
