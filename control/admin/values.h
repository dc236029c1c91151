/* Between the server's values and the JSON of admin requests and answers. */
#pragma once

#include <jansson.h>

#include "core/base/buffer.h"
#include "core/runtime/stream.h"

/* A request's number, as such or as text. `value` stays as it is if none is given. */
MUST_CHECK bool request_number(const json_t *request, const char *name, int64_t min, int64_t max,
                               int64_t *value, struct buffer *error);
/* Its "db", or -1 for all. */
MUST_CHECK bool request_database(const json_t *request, int64_t *db, struct buffer *error);
/* `absent` if there is none. */
struct bytes request_text(const json_t *request, const char *name, const char *absent);

/* Empty if it is no string. */
struct bytes value_bytes(const json_t *value);

/* Each is a new reference, or NULL if memory has run out. */

/* A client's bytes, in printable ASCII with C escapes. */
json_t *value_escaped(struct bytes text);
/* An operator's text: as it is if that is UTF-8, and otherwise escaped. */
json_t *value_text(struct bytes text);
json_t *value_address(uint32_t address);
json_t *value_endpoint(struct endpoint endpoint);
json_t *value_mac(const uint8_t *mac);
json_t *value_moment(int64_t unix_s);
/* To a tenth; null if the whole is 0. */
json_t *value_percent(int64_t part, int64_t whole);

/* Of a metric that exists. */
json_int_t metric_named(const char *name);
json_int_t metric_named_on_core(const char *name, unsigned core);

/* False, with the cause in `error`, on a server that has only kernel sockets. */
MUST_CHECK bool require_device(struct buffer *error);
