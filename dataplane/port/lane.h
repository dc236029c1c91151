/* One core's share of the port: it carries frames between the device and that core's stack.
 *
 * A lane receives from its own queues, if it has any, and from its inbox, a ring in which other
 * lanes put the frames that came to them but belong here. A turn is: lane_receive, the work,
 * stack_flush, lane_send, lane_release. Only the lane's own thread calls these. */
#pragma once

#include <poll.h>

#include "dataplane/stack/stack.h"

struct lane;

/* NULL if memory has run out. */
MUST_CHECK struct lane *lane_open(unsigned core);
/* There will be no further turn in which to try again: from now on sending waits for the device,
 * up to about a second in all, so that every peer learns that its connection has ended. */
void lane_begin_closing(struct lane *lane);
/* Sends what is left. */
void lane_close(struct lane *lane);

/* The way out for the lane's stack, complete but for `accept`. */
struct stack_link lane_link(struct lane *lane);

/* Gives a burst to the stack. Returns the number of frames seen, those passed on included. */
unsigned lane_receive(struct lane *lane, struct stack *stack, uint64_t now_ns);
/* Hands the stack's frames to the device. False if some must wait for another call. */
bool lane_send(struct lane *lane);
/* Frees the frames that were received. */
void lane_release(struct lane *lane);

enum lane_nap {
    LANE_NAP_WATCHED, /* the descriptors tell when frames come */
    LANE_NAP_BLIND,   /* nothing does, so the core must wake up to look */
    LANE_NAP_NOT_YET, /* interrupts have just been turned on: a frame may have come before that */
};

/* Fills in at most CORES_MAX descriptors to sleep on. lane_end_nap follows the sleep. */
enum lane_nap lane_begin_nap(struct lane *lane, struct pollfd *watched, unsigned *count);
void lane_end_nap(struct lane *lane);
