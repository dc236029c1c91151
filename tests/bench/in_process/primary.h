/* A primary with no network, which this server follows. Call these functions on core 0. */
#pragma once

#include "core/base/bytes.h"

/* About what a transport delivers in one loop iteration. */
enum { PRIMARY_BYTES_PER_ITERATION = 256 * 1024 };

/* Makes the server a replica that keeps its keys, and returns once its link is up. */
void primary_connect(void);
/* Waits until the replica reads, and then delivers the commands in one loop iteration. */
void primary_send(struct bytes commands);
void primary_wait_until_applied(void);
