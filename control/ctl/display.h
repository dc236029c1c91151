/* All of mayflyctl's output. A command produces JSON; this shows it as it is, for scripts, or as
 * tables, for people. Neither lets a control character through. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "core/base/base.h"

extern bool display_as_json;

/* As tables, an object's plain members are rows of a name and a value, an object within it is a
 * section of its own, and an array of objects has a row for each. A member named "..._bytes" is
 * shown with a unit, and one named "..._percent" with its sign. */
void display(json_t *result);
/* The same for one of a series of results, each of which takes one line as JSON. */
void display_frame(FILE *out, json_t *frame);
/* One long array of objects, a page at a time. */
void display_page(json_t *rows);
void display_end_pages(void);

/* On standard error, if that is a terminal. A negative number is for work of unknown length. */
void display_progress(int percent);
PRINTF_LIKE(1, 2) void display_tally(const char *format, ...);

/* On standard error; for remarks too. */
PRINTF_LIKE(1, 2) void display_error(const char *format, ...);
