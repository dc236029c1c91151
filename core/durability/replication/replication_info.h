/* The auxiliary RDB fields that record a snapshot's replication ID, offset and selected database.
 * They are the same as in Redis. */
#pragma once

#include "core/base/bytes.h"

/* Forgets the fields of the last snapshot. Call this before a load. */
void replication_info_clear(void);
/* Returns the database that the stream had selected, according to the snapshot just loaded. */
unsigned replication_info_db(void);
/* Returns that snapshot's offset, or -1 if it has none, and sets `id` to its replication ID. */
int64_t replication_info_offset(struct bytes *id);
/* Adopts the loaded ID and offset if that is safe, so that a server that has loaded its own
 * snapshot at startup can take part in a partial resynchronisation. */
void replication_info_resume(void);
