/* Tracking by prefix. A core gathers the names that it changes, and before their replies leave it
 * posts them all to each core that has such a tracker. Those cores match them against their own
 * prefixes, and send one invalidation for each prefix. */
#pragma once

#include "core/session/tracking/tracker.h"

enum { PREFIX_BYTES_MAX = 1024, PREFIXES_PER_CLIENT_MAX = 1024 };

struct prefix_use {
    struct tracker *tracker;
    struct prefix *prefix;
    struct bytes name;
    struct cds_list_head in_tracker, in_prefix;
};

/* These two run on the tracker's core. Joining twice is joining once. */
MUST_CHECK bool broadcast_join(struct tracker *tracker, struct bytes name);
void broadcast_leave(struct tracker *tracker);

void broadcast_note(struct bytes key, uint64_t writer_id, bool is_for_expiry);
