/* Describing clients. */
#pragma once

#include "core/engine/client/client.h"

enum { ENDPOINT_TEXT_MAX = sizeof "255.255.255.255:65535" };

/* Returns `out`. */
const char *endpoint_text(char out[static ENDPOINT_TEXT_MAX], struct endpoint endpoint);

/* Its line of CLIENT LIST, without the newline. On its own core, or within clients_visit. */
void client_describe(struct buffer *out, const struct client *client);
