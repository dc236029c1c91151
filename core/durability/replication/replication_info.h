/* The fields of a snapshot that say where in a history it was cut. They are Redis's. */
#pragma once

#include "core/base/bytes.h"

/* Before a load. */
void replication_info_clear(void);
/* After it: the database that the stream had selected. */
unsigned replication_info_db(void);
/* For a replica that has loaded its own snapshot at the start: goes on from there, if it can. */
void replication_info_resume(void);
