/* Reads settings as redis-server does: a file of "name value ..." lines, then "--name value ..."
 * arguments. A later value replaces an earlier one, unless the setting is one that repeats. */
#pragma once

#include "core/base/buffer.h"

/* `arguments` is [FILE] [--name value ...]. `error` names the file and line, or the argument. */
MUST_CHECK bool config_load(int count, char **arguments, struct buffer *error);

/* The file's absolute path; empty if there was none. */
const char *config_file_path(void);
/* Whether the command line has given setting_at(index). */
bool config_has_argument(size_t index);
