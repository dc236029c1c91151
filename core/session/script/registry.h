/* The scripts that EVALSHA knows, shared by all cores under a mutex. Each core keeps those it has
 * run in a cache of its own, and so rarely comes here.
 *
 * Scripts from SCRIPT LOAD stay until SCRIPT FLUSH, and further ones are refused once they fill
 * their allowance. Those that only EVAL has brought are dropped, the long unused first, when there
 * are too many: an application that writes its values into its scripts leaks nothing. */
#pragma once

#include <urcu/list.h>

#include "core/base/dict.h"

enum { SCRIPT_NAME_LENGTH = 40 };

/* Once in the registry, only the last two flags change. */
struct script {
    struct bytes source;
    uint32_t flags; /* of enum script_flag */
    bool keeps_to_its_keys;
    bool is_dropped, was_used;
    bool is_pinned; /* the registry's */
    uint64_t refcount;
    struct cds_list_head in_order;
    struct dict_node node;
    char name[SCRIPT_NAME_LENGTH + 1]; /* its SHA-1, in lower case */
};

/* A copy of the source, held and in no registry. NULL if memory has run out. */
MUST_CHECK struct script *script_new(struct bytes source, uint32_t flags);
struct script *script_hold(struct script *script);
void script_release(struct script *script);

/* Returns, held, the script that is registered from now on: this or its twin. NULL if there is no
 * room for it. */
MUST_CHECK struct script *registry_add(struct script *script, bool pins);
/* By its name in any case. Held, or NULL. */
MUST_CHECK struct script *registry_find(struct bytes name);
void registry_flush(void);
/* Rises with each flush. */
uint64_t registry_generation(void);
