/* Packet capture of the frames that a core receives from the device and that its stack sends. It
 * uses DPDK's RX callbacks and replaces the stack's transmit callback, so it costs nothing while it
 * is closed. Each core opens and closes its own tap. */
#pragma once

#include "dataplane/stack/stack.h"

/* `start` is all of the frame, unless the device has scattered it over several buffers. */
typedef void tap_observer(void *context, struct bytes start, uint32_t length, bool is_sent);

/* Starts capturing. The caller must call tap_close even if this fails. */
MUST_CHECK bool tap_open(struct stack *stack, unsigned core, tap_observer *observe, void *context);
/* Stops capturing. It does nothing if the tap is already closed. */
void tap_close(void);
