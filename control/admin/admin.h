/* The admin socket, which only its owner may open. The main thread serves it.
 *
 * A client sends lines of JSON such as {"request": "status"}, and gets a line for each:
 * {"result": ...} or {"error": "why"}. A file adds its requests beside their code:
 *
 *     static const struct admin_request requests[] = {{.name = "status", .handle = status}};
 *     REGISTER_ADMIN_REQUESTS(requests)
 */
#pragma once

#include <jansson.h>

#include "core/base/buffer.h"

struct event_base;

struct admin_request {
    const char *name;
    /* Returns a new reference, or NULL with the reason in `error`. Long requests use job.h. */
    json_t *(*handle)(const json_t *request, struct buffer *error);
};

void admin_register(const struct admin_request *table, size_t count);

#define REGISTER_ADMIN_REQUESTS(table)                                                             \
    AT_LOAD(register_##table)                                                                      \
    {                                                                                              \
        admin_register(table, ARRAY_COUNT(table));                                                 \
    }

MUST_CHECK bool admin_start(struct event_base *events, struct buffer *error);
/* Closes the socket and its sessions. The cores must still be running, so that jobs can end. */
void admin_stop(void);
