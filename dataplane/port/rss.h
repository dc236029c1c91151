/* Keeps a NIC's receive-side scaling (RSS) and the software steering of steering.h in agreement. */
#pragma once

#include "dataplane/port/device.h"

/* Asks for RSS in `configuration`, if the device has it. Returns the number of queues to use. */
unsigned rss_request(const struct rte_eth_dev_info *info, struct rte_eth_conf *configuration);
/* Sets the redirection table (RETA) of a started device, and reads back the key and table in
 * effect. With `adopt`, software steering follows them. Returns whether the two are known to
 * agree. */
bool rss_synchronize(uint16_t port_id, const struct rte_eth_dev_info *info, bool adopt);
