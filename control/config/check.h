/* Checks a config file without starting anything.
 *
 * A value can only be fully validated by setting it, which has side effects. A running daemon
 * therefore starts a separate process, `mayflyd --check --values`, which reads the file exactly as
 * at startup and answers in JSON. */
#pragma once

#include <jansson.h>

#include "core/base/buffer.h"

/* Runs `mayflyd --check [--json | --values] [FILE] [--name value ...]`, given the arguments after
 * --check. Returns the exit status. */
int config_check_main(int count, char **arguments);

/* Checks `file`; or, if that is NULL, the daemon's own file and command line. Returns a new object
 * with "file", "ignored", "warnings" and "values", in which each setting's value is one quoted
 * word; or NULL, with the cause in `error`. */
json_t *config_check(const char *file, struct buffer *error);
