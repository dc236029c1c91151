/* A copy of the state of one TCP connection, for inspection. */
#pragma once

#include "core/runtime/stream.h"

struct connection_report {
    struct endpoint local, peer;
    const char *state; /* as RFC 9293 names it */
    uint32_t rtt_us, retransmit_timeout_ms;
    uint32_t send_window, receive_window, congestion_window; /* in bytes */
    uint32_t segment_size, unacknowledged_bytes;
    uint32_t retransmits;
    uint64_t queued_bytes, idle_ms;
};
