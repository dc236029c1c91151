/* The background work that frees stamps by merging generations (core/store/eviction/recency.h).
 *
 * Each core walks its own shards twice. The first walk counts the stamps of a sample of the keys,
 * from which the generations to merge are chosen. The second gives every key its replacement
 * stamp. */
#pragma once

/* Starts a merge, unless one is running. Any core may call this. */
void restamp_start(void);

void restamp_reset(void);
void restamp_detach(void);
