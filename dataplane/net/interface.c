#include "dataplane/net/interface.h"

#include "core/runtime/stats/metric.h"

METRIC(net_send_starved, "dataplane", METRIC_COUNTER,
       "Frames delayed or dropped because no TX buffer was free.")

void interface_count_starved(void)
{
    metric_add(&net_send_starved, 1);
}
