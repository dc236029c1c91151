/* Shows a core the frames that it takes from the device, and those that its stack sends. It hooks
 * into DPDK's receive callbacks and the stack's way out, so there is no trace of it on either path
 * while it is closed. Each core opens and closes its own. */
#pragma once

#include "dataplane/stack/stack.h"

/* `start` is all of the frame, unless the device has scattered it over several buffers. */
typedef void tap_observer(void *context, struct bytes start, uint32_t length, bool is_sent);

/* tap_close follows, even if it fails. */
MUST_CHECK bool tap_open(struct stack *stack, unsigned core, tap_observer *observe, void *context);
/* Does nothing if it is closed. */
void tap_close(void);
