/* Checks a config file without starting anything.
 *
 * The only true test of a value is to set it, and that has effects. So a running daemon leaves the
 * work to a process of its own, `mayflyd --check --values`, which reads the file exactly as a start
 * would and answers in JSON. */
#pragma once

#include <jansson.h>

#include "core/base/buffer.h"

/* `mayflyd --check [--json | --values] [FILE] [--name value ...]`, from after --check. Returns the
 * exit status. */
int config_check_main(int count, char **arguments);

/* Checks `file`; or, if that is NULL, the daemon's own file and command line. Returns a new object
 * with "file", "ignored", "warnings" and "values", in which each setting's value is one quoted
 * word; or NULL, with the cause in `error`. */
json_t *config_check(const char *file, struct buffer *error);
