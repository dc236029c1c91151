/* Where the daemon's log goes: `logfile`, or standard output. The lines look like Redis's. The
 * file is opened for each line, so it can be rotated at any time. While it cannot be opened, the
 * lines go to standard error. */
#pragma once

#include "core/base/buffer.h"

MUST_CHECK bool log_file_start(struct buffer *error);
bool log_file_is_standard_output(void);
