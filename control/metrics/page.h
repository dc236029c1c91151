/* The text of /metrics. Most of it follows from the declarations in core/runtime/stats/metric.h. */
#pragma once

#include "core/base/buffer.h"

/* While the cores run. Sets out->failed if memory runs out. */
void metrics_write_page(struct buffer *out);
