/* The arena is the address range that holds all items, blocks and keymap segments. It is allocated
 * in pages.
 *
 * With a single range, a keymap can address an item in 36 bits. A page that is freed from one use
 * can serve any other, and returns to the system once it has been spare for a second. Any core may
 * call these functions. */
#pragma once

#include "core/base/base.h"

enum { ARENA_PAGE_BYTES = 32 * 1024, ARENA_RUN_PAGES_MAX = 7 };
enum { ARENA_DESCRIPTOR_BYTES = 64, ARENA_FREE_BITMAP_BYTES = 256 };
#define ARENA_BYTES_MAX (512 * GIB)

extern char *arena_base;
/* Two arrays, with a page descriptor and a free bitmap for every page. Both belong to whoever has
 * allocated the page, until it is freed. The bitmaps are separate so that they use no memory where
 * they are not needed. */
extern void *arena_descriptors, *arena_free_bitmaps;

/* Reserves address space, but no memory. On failure errno gives the reason. */
MUST_CHECK bool arena_open(size_t bytes);
void arena_close(void);
size_t arena_page_count(void);

/* Allocates a page, preferably on the NUMA node of `core`. The page is not zeroed. */
MUST_CHECK void *arena_take_page_near(unsigned core);
/* Like arena_take_page_near, for `count` consecutive pages. They are freed one by one. */
MUST_CHECK void *arena_take_run(unsigned core, unsigned count);
void arena_give_page(void *page);

int64_t arena_used_bytes(void);
/* Returns the bytes of page descriptors, counting every free bitmap as resident too. */
int64_t arena_descriptor_bytes(void);
/* Returns the bytes of spare pages, which are free but not yet returned to the system. */
int64_t arena_spare_bytes(void);
/* Schedules the calling core to release the spare pages without the usual delay. */
void arena_release_soon(void);
/* Releases up to 2 MiB of spare pages now. */
void arena_release_some(void);
