/* A primary with no network, which this server follows. Call these functions on core 0. */
#pragma once

#include "core/base/bytes.h"

/* Makes the server a replica that keeps its keys, and returns once its link is up. */
void primary_connect(void);
/* Sends the commands that many times, as fast as the replica reads them, and returns once it has
 * applied them all. */
void primary_stream(struct bytes commands, uint64_t rounds);
