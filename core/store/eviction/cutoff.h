/* Decides which of the keys that the eviction hand passes are old enough to evict, under the LRU
 * and LRM policies.
 *
 * Each core keeps a histogram of the stamps (core/store/eviction/recency.h) that it passes. After
 * about a thousand keys it chooses a cutoff: the generation that completes the oldest eighth of
 * them. Until the next cutoff, it evicts the keys of that generation and of earlier ones. A key's
 * generation only increases, so a cutoff that is out of date evicts too little, and never too
 * much. */
#pragma once

#include "core/base/base.h"

/* Adds a key's stamp to this core's histogram, and returns whether to evict the key. */
bool cutoff_selects(unsigned stamp);
/* Ends a step of the hand. `candidates` is about the number of keys that the policy may evict. */
void cutoff_finish_step(uint64_t candidates);
/* Makes this core evict nothing until it has a new histogram. */
void cutoff_reset(void);
