/* `metrics-port`: GET /metrics, for Prometheus. The main thread serves it, and reads only what the
 * cores have published, so a scrape takes no shard's lock and is answered under any load. */
#pragma once

#include "core/base/buffer.h"

struct event_base;

MUST_CHECK bool metrics_endpoint_start(struct event_base *events, struct buffer *error);
/* Stops the endpoint. It is also safe to call after a failed start. */
void metrics_endpoint_stop(void);
