/* Where a core's decrypted bytes lie until the end of its loop iteration. */
#pragma once

#include "core/base/bytes.h"

/* The start of at least `needed` free bytes, of `*room` in all. NULL if memory has run out. */
char *tls_arena_reserve(size_t needed, size_t *room);
/* Keeps so many of those. */
void tls_arena_take(size_t length);
/* Empties it. It keeps one block, unless `free_all`. */
void tls_arena_reset(bool free_all);
