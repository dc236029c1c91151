/* All of mayflyctl's output. Each command produces JSON, which is printed as JSON for scripts or as
 * tables for people. Both forms escape control characters. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "core/base/base.h"

extern bool display_as_json;

/* Prints a result. In table form, an object's scalar members become name and value rows, a nested
 * object becomes a section, and an array of objects becomes a table. Members named "..._bytes" are
 * shown with a unit, and those named "..._percent" with a percent sign. */
void display(json_t *result);
/* Like display, for one of a series of results. As JSON, each result takes one line. */
void display_frame(FILE *out, json_t *frame);
/* These print one long array of objects, a page at a time. */
void display_page(json_t *rows);
void display_end_pages(void);

/* These show progress on standard error, if that is a terminal. A negative percentage means that
 * the length of the work is unknown. */
void display_progress(int percent);
void display_progress_of(const char *step, int percent);
PRINTF_LIKE(1, 2) void display_progress_text(const char *format, ...);

/* Prints an error or a notice on standard error. */
PRINTF_LIKE(1, 2) void display_error(const char *format, ...);
