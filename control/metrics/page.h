/* Generates the /metrics page, mostly from the declarations in core/runtime/stats/metric.h. */
#pragma once

#include "core/base/buffer.h"

/* Appends the page to `out`, or sets out->failed if out of memory. The cores must be running. */
void metrics_write_page(struct buffer *out);
