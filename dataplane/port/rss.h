/* Makes a NIC spread flows as steering.h does, or steering.h as the NIC does. */
#pragma once

#include "dataplane/port/device.h"

/* Asks for RSS in `configuration`, if the device has it. Returns the number of queues to use. */
unsigned rss_request(const struct rte_eth_dev_info *info, struct rte_eth_conf *configuration);
/* Once the device has started: sets its table, and reads back what it really does. With `adopt`,
 * steering follows that. Returns whether the two are known to agree. */
bool rss_settle(uint16_t port_id, const struct rte_eth_dev_info *info, bool adopt);
