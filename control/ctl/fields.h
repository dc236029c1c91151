/* Reads a JSON object whose members are strings, such as the fields of INFO. */
#pragma once

#include <jansson.h>

#include "core/base/base.h"

/* An absent field counts as "" or 0. */
const char *field_text(const json_t *fields, const char *name);
json_int_t field_number(const json_t *fields, const char *name);
bool field_is(const json_t *fields, const char *name, const char *expected);

/* Splits an INFO field such as "ip=192.0.2.7,port=6379,state=online" into a new object. */
json_t *field_split(const char *text);
