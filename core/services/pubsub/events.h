/* Keyspace notifications. Changes are listened to only while notify-keyspace-events asks for some
 * and somebody subscribes to a name that could hear them. */
#pragma once

#include "core/services/pubsub/topic.h"
#include "core/store/keyspace/change.h"

/* A name has got its first subscriber (1), or lost its last (-1). */
void events_count_topic(enum topic_kind kind, struct bytes name, int change);

/* Of a key, or of a hash's field. */
static inline bool events_is_expiry(const struct change *change)
{
    return !change->client && change->class != EVENT_EVICTED && change->class != EVENT_NEW;
}
