/* Client tracking in BCAST mode, by key prefix. A core collects the names of the keys that it
 * changes. Before the replies to those changes are sent, it posts the batch to every core that has
 * a BCAST tracker. Each of those cores matches the names against its own prefixes, and sends one
 * invalidation per prefix. */
#pragma once

#include "core/session/tracking/tracker.h"

enum { PREFIX_BYTES_MAX = 1024, PREFIXES_PER_CLIENT_MAX = 1024 };

struct prefix_use {
    struct tracker *tracker;
    struct prefix *prefix;
    struct bytes name;
    struct cds_list_head in_tracker, in_prefix;
};

/* Joining and leaving run on the tracker's core. Joining the same prefix again has no effect. */
MUST_CHECK bool broadcast_join(struct tracker *tracker, struct bytes name);
void broadcast_leave(struct tracker *tracker);

void broadcast_add_change(struct bytes key, uint64_t writer_id, bool is_for_expiry);
