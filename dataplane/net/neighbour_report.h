/* A copy of one ARP table entry, for inspection. */
#pragma once

#include "dataplane/net/link.h"

struct neighbour_report {
    uint32_t address;
    uint8_t mac[MAC_LENGTH];
    const char *state; /* "reachable", "stale" or "incomplete" */
    uint64_t age_ms;
};
