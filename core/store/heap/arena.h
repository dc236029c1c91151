/* The address range that holds all items, blocks and table segments, handed out in pages.
 *
 * One range lets a table name an item in 36 bits. A page that one use frees serves any other, and
 * goes back to the system once it has been spare for a second. Any core may call these. */
#pragma once

#include "core/base/base.h"

enum { ARENA_PAGE_BYTES = 32 * 1024, ARENA_RUN_PAGES_MAX = 7 };
enum { ARENA_DESCRIPTOR_BYTES = 64, ARENA_FREE_BITMAP_BYTES = 256 };
#define ARENA_BYTES_MAX (512 * GIB)

extern char *arena_base;
/* A row of notes and one of annexes, each with one for every page. They are the page's holder's,
 * and last as long. Annexes lie apart so that they take no memory where they are not needed. */
extern void *arena_descriptors, *arena_free_bitmaps;

/* Reserves addresses only. On failure errno says why. */
MUST_CHECK bool arena_open(size_t bytes);
void arena_close(void);
size_t arena_page_count(void);

/* Not zeroed, and from that core's NUMA node. */
MUST_CHECK void *arena_take_page_near(unsigned core);
/* The same of that many pages in a row, which are given back one by one. */
MUST_CHECK void *arena_take_run(unsigned core, unsigned count);
void arena_give_page(void *page);

int64_t arena_used_bytes(void);
/* With all annexes. */
int64_t arena_descriptor_bytes(void);
/* Free pages that the system does not have back yet. */
int64_t arena_spare_bytes(void);
/* Has the calling core give them back without waiting. */
void arena_release_soon(void);
/* Gives up to 2 MiB of them back now. */
void arena_release_some(void);
