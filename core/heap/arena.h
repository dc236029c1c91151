/* The address range that holds all items and table segments, handed out in pages.
 *
 * One range lets a table name an item in 36 bits. A page that one use frees serves any other, and
 * goes back to the system once it has been spare for a second. Any core may call these. */
#pragma once

#include "core/base/base.h"

enum { ARENA_PAGE_BYTES = 32 * 1024 };
#define ARENA_BYTES_MAX (512 * GIB)

extern char *arena_base;

/* Reserves addresses only. On failure errno says why. */
MUST_CHECK bool arena_open(size_t bytes);
void arena_close(void);
size_t arena_page_count(void);

/* Not zeroed. */
MUST_CHECK void *arena_take_page(void);
void arena_give_page(void *page);

int64_t arena_used_bytes(void);
/* Free pages that the system does not have back yet. */
int64_t arena_spare_bytes(void);
/* Has the calling core give them back without waiting. */
void arena_release_soon(void);
