/* Loads one part of the append-only file, which holds a snapshot, commands, or a snapshot followed
 * by commands. Only the storage thread calls this. */
#pragma once

#include "core/base/buffer.h"

/* With `may_be_torn`, an incomplete last record is truncated from the file and saved in NAME.torn.
 * On failure, `error` gets the offset and the cause, without the file's name. */
MUST_CHECK bool part_load(int directory, const char *name, bool may_be_torn, struct buffer *error);
