/* The auxiliary RDB fields that record a snapshot's replication ID, offset and selected database.
 * They are the same as in Redis. */
#pragma once

#include "core/base/bytes.h"

/* Forgets the fields of the last snapshot. Call this before a load. */
void replication_info_clear(void);
/* Returns the database that the stream had selected, according to the snapshot just loaded. */
unsigned replication_info_db(void);
/* Adopts the loaded ID and offset if that is safe, so that a replica that has loaded its own
 * snapshot at startup can ask for a partial resynchronisation. */
void replication_info_resume(void);
