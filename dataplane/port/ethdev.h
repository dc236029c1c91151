/* The steps of starting a device that every kind takes. */
#pragma once

#include "dataplane/port/device.h"

/* Configures a port, and appends its queues to the device's unless it has them already. */
MUST_CHECK bool ethdev_configure(uint16_t port_id, unsigned queue_count,
                                 const struct rte_eth_conf *configuration, struct buffer *error);
/* The queue's pool must be set. */
MUST_CHECK bool ethdev_set_up_queue(struct port_queue *queue, uint16_t receive_slots,
                                    uint16_t send_slots, int node, struct buffer *error);
MUST_CHECK bool ethdev_start(uint16_t port_id, struct buffer *error);

/* All three steps, for a virtual device whose driver copies frames and so holds no buffers. */
MUST_CHECK bool ethdev_start_copying(uint16_t port_id, unsigned queue_count, unsigned frame_max,
                                     struct buffer *error);
