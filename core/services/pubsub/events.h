/* Keyspace notifications. The change listener is enabled only while notify-keyspace-events selects
 * some events and a client subscribes to a channel or pattern that could receive them. */
#pragma once

#include "core/services/pubsub/topic.h"
#include "core/store/keyspace/change.h"

/* Records that a channel or pattern has gained its first subscriber (`change` is 1) or lost its
 * last (-1). */
void events_count_topic(enum topic_kind kind, struct bytes name, int change);

/* Whether the change is the expiry of a key or of a hash's field. */
static inline bool events_is_expiry(const struct change *change)
{
    return !change->client && change->class != EVENT_EVICTED && change->class != EVENT_NEW;
}
