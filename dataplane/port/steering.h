/* Which core owns a flow: an entry of a table, chosen by the flow's Toeplitz hash, as in RSS.
 *
 * The answer is always worked out here and never taken from the device. A device that hashes in
 * the same way delivers every frame to its owner; any other only costs a hop between cores. */
#pragma once

#include "core/runtime/stream.h"

enum { STEERING_KEY_MAX = 64, STEERING_TABLE_MAX = 2048 };

struct steering_plan {
    uint8_t key[STEERING_KEY_MAX];
    unsigned table_size; /* a power of two */
    uint8_t owners[STEERING_TABLE_MAX];
};

/* Our own key, and the cores in turn. */
void steering_propose(struct steering_plan *plan, unsigned table_size, unsigned core_count);
/* Before any lane opens. */
void steering_adopt(const struct steering_plan *plan);

unsigned steering_owner(struct endpoint local, struct endpoint peer);
