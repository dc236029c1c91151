/* What a scrape needs that only a core can read: the deadlines to come, and INFO's text. Each core
 * publishes its part every second or so, in slices; the main thread takes the latest.
 *
 * The forecast comes from a sample: in each table, the keys whose hashes are lowest. So its cost
 * does not grow with the keys, it is exact while they are few, and it holds still while they do. */
#pragma once

#include "core/base/buffer.h"

enum { SAMPLER_SECONDS = 3600 };

/* Before the cores start. Without it they do nothing. */
void sampler_enable(void);

/* The keys that are due in each second from `first_s` on, which is Unix time. */
void sampler_read_deadlines(int64_t first_s, double keys[static SAMPLER_SECONDS]);
/* Appends INFO's persistence, replication and keyspace sections. */
void sampler_read_info(struct buffer *out);
