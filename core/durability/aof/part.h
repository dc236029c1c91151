/* Loads one file of the append-only file: a snapshot, commands, or the one and then the other. For
 * the storage thread. */
#pragma once

#include "core/base/buffer.h"

/* If it `may_be_torn`, an incomplete last record is cut off the file and kept in NAME.torn. `error`
 * gets the offset and the cause, without the file's name. */
MUST_CHECK bool part_load(int directory, const char *name, bool may_be_torn, struct buffer *error);
