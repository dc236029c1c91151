/* A function library: its source, the functions that it has registered, and a sandbox of its own.
 *
 * FCALL and all that changes libraries lock every shard. So one sandbox serves all cores, and what
 * a library keeps in its variables is the same wherever it is called. */
#pragma once

#include "core/session/script/invocation.h"

struct function {
    char *name, *description; /* the second may be NULL */
    uint32_t flags;           /* of enum script_flag */
    int chunk;                /* its place in SLOT_CHUNKS */
    struct library *library;
};

struct library {
    struct bytes source, name;
    struct buffer functions; /* of struct function, in order of registration */
    struct sandbox *sandbox; /* NULL after one of its functions was killed */
};

static inline struct function *library_functions(const struct library *library, size_t *count)
{
    *count = library->functions.length / sizeof(struct function);
    return (void *)library->functions.data;
}

/* On failure `error` holds the reply's text. */
MUST_CHECK bool library_read_name(struct bytes source, struct bytes *name, struct buffer *error);
/* A client's load runs as part of an invocation, and so pauses and can be killed; the caller owes
 * busy_note_end. With NULL the library comes from a file or a primary, and loads in one go. */
MUST_CHECK struct library *library_load(struct bytes source, struct invocation *invocation,
                                        struct buffer *error);
/* Gives it a new sandbox, in the same way. */
MUST_CHECK bool library_revive(struct library *library, struct invocation *invocation,
                               struct buffer *error);
void library_free(struct library *library);

/* The installed libraries (core/session/script/functions.c). These need all shards locked. */
struct library *functions_library_at(size_t index);
struct library *functions_library_named(struct bytes name);
/* In any case; or NULL. */
struct function *functions_find(struct bytes name);
void functions_delete(struct library *library);

/* These need no lock. An unknown function has SCRIPT_HAS_NO_SHEBANG. */
uint32_t functions_flags_of(struct bytes name);
size_t functions_count(void);
