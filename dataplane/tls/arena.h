/* A per-core arena that holds decrypted bytes until the end of the loop iteration. */
#pragma once

#include "core/base/bytes.h"

/* Returns at least `needed` free bytes, and sets `*room` to their number. Returns NULL if memory
 * runs out. */
char *tls_arena_reserve(size_t needed, size_t *room);
/* Marks the first `length` reserved bytes as used. */
void tls_arena_take(size_t length);
/* Empties the arena. One block is kept for reuse unless `free_all` is set. */
void tls_arena_reset(bool free_all);
