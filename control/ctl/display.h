/* All of mayflyctl's output. A command produces JSON; this shows it as it is, for scripts, or as
 * tables, for people. Neither lets a control character through. */
#pragma once

#include <jansson.h>

#include "core/base/base.h"

extern bool display_as_json;

/* As tables, an object's plain members are rows of a name and a value, an object within it is a
 * section of its own, and an array of objects has a row for each. */
void display(json_t *result);

/* Only on a terminal. A negative number wipes it. */
void display_progress(int percent);

PRINTF_LIKE(1, 2) void display_error(const char *format, ...);
