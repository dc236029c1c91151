/* Software flow steering. As in RSS, a flow's Toeplitz hash indexes a table of owning lcores.
 *
 * The owner is always computed here and never taken from the device. A device that hashes the same
 * way delivers every frame to its owner; any other device costs only a handoff between lcores. */
#pragma once

#include "core/runtime/stream.h"

enum { STEERING_KEY_MAX = 64, STEERING_TABLE_MAX = 2048 };

struct steering_plan {
    uint8_t key[STEERING_KEY_MAX];
    unsigned table_size; /* a power of two */
    uint8_t owners[STEERING_TABLE_MAX];
};

/* Fills in the default plan: a fixed key, and table entries assigned to the cores round-robin. */
void steering_propose(struct steering_plan *plan, unsigned table_size, unsigned core_count);
/* Puts a plan into effect. Call it before any lcore opens its port. */
void steering_adopt(const struct steering_plan *plan);

unsigned steering_owner(struct endpoint local, struct endpoint peer);
