/* Collects the data for a scrape that only a core can read: upcoming expiry times and INFO's text.
 * Each core gathers its part in time slices and publishes it about once a second, and the main
 * thread reads the latest.
 *
 * The forecast samples the keys with the lowest hashes in each table. Its cost therefore does not
 * grow with the number of keys, it is exact for small tables, and it is stable while the keys
 * are. */
#pragma once

#include "core/base/buffer.h"

enum { SAMPLER_SECONDS = 3600 };

/* Turns sampling on. Call it before the cores start. */
void sampler_enable(void);

/* Estimates the number of keys that expire in each second from the Unix time `first_s` on. */
void sampler_read_deadlines(int64_t first_s, double keys[static SAMPLER_SECONDS]);
/* Appends INFO's persistence, replication and keyspace sections. */
void sampler_read_info(struct buffer *out);
