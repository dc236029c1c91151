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

/* RENAME, COPY and RESTORE call this after they store their key. As in Redis, it counts as new even
 * if it has replaced another. */
void events_announce_recreated(struct key *key);

/* ---- Subkey notifications, which name the fields of a hash that an event is about. A command
 * gathers the names in a buffer, which stays empty unless a client can hear of them. */

extern bool events_want_subkeys;

void events_append_subkey(struct buffer *subkeys, struct bytes name);
void events_publish_subkeys(const struct change *change, struct buffer *subkeys);

static inline void events_add_subkey(struct buffer *subkeys, struct bytes name)
{
    if (unlikely(LOAD_RELAXED(events_want_subkeys)))
        events_append_subkey(subkeys, name);
}

/* Adds the first name of each of `count` pairs of a name and a value. */
static inline void events_add_subkeys_of_pairs(struct buffer *subkeys, const struct bytes *pairs,
                                               size_t count)
{
    for (size_t i = 0; unlikely(LOAD_RELAXED(events_want_subkeys)) && i < count; i++)
        events_append_subkey(subkeys, pairs[2 * i]);
}

/* Call this after the event itself has been announced. It leaves the buffer empty. `client` is NULL
 * for an expiry. */
static inline void events_announce_subkeys(struct key *key, const char *event,
                                           struct client *client, struct buffer *subkeys)
{
    if (unlikely(subkeys->length || subkeys->failed))
        events_publish_subkeys(
            &(struct change){.key = key, .class = EVENT_HASH, .event = event, .client = client},
            subkeys);
}
