/* The offset of the replication stream up to which a replica's append-only file is synced. The
 * replica reports it as FACK, for WAITAOF.
 *
 * The stream and the file have different offsets. Each acknowledgement notes both, and that stream
 * offset is reported once the file is synced so far. Only core 0 calls these functions. */
#pragma once

#include "core/base/base.h"

/* Notes that the stream is applied up to `offset`. Returns the offset to report, or -1 for none. */
int64_t fsync_offset_update(uint64_t offset);
/* Whether an acknowledgement would now report a later offset than the last one did. */
bool fsync_offset_has_advanced(void);
