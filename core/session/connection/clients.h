/* Formats clients and their addresses as text. */
#pragma once

#include "core/engine/client/client.h"

enum { ENDPOINT_TEXT_MAX = sizeof "255.255.255.255:65535" };

/* Writes "address:port" to `out`, and returns `out`. */
const char *endpoint_text(char out[static ENDPOINT_TEXT_MAX], struct endpoint endpoint);

/* Appends the client's CLIENT LIST line, without the newline. Call this on the client's own core or
 * from a clients_visit callback. */
void client_describe(struct buffer *out, const struct client *client);
