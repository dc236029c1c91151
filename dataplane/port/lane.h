/* One core's share of the port: it carries frames between the device and that core's stack.
 *
 * A lane receives from its own queues, if it has any, and from its inbox, a ring in which other
 * lanes put the frames that came to them but belong here. A turn is: lane_receive, the work,
 * stack_flush, lane_send, lane_release. Only the lane's own thread calls these. */
#pragma once

#include <poll.h>

#include "dataplane/net/stack.h"

struct lane;

/* NULL if memory has run out. */
MUST_CHECK struct lane *lane_open(unsigned core);
void lane_close(struct lane *lane);

/* The way out for the lane's stack, complete but for `accept`. */
struct stack_link lane_link(struct lane *lane);

/* Gives a burst to the stack. Returns the number of frames seen, those passed on included. */
unsigned lane_receive(struct lane *lane, struct stack *stack, uint64_t now_ns);
/* Hands the stack's frames to the device. False if some must wait for another call. */
bool lane_send(struct lane *lane);
/* Frees the frames that were received. */
void lane_release(struct lane *lane);

/* Fills in the descriptors that become readable when the device has frames for this lane: at most
 * CORES_MAX. False if there are none to be had, so that a napping core must wake up to look. */
bool lane_descriptors(const struct lane *lane, struct pollfd *watched, unsigned *count);
