/* Subscriptions, and the delivery of messages to them.
 *
 * A topic is a channel or a pattern together with its subscribers on one core. Each core lists its
 * topics under its push queue's lock, so a publisher finds a topic, counts its subscribers and
 * queues the message in one step. A filter shows which cores may have subscribers, so publishing to
 * a channel without any takes no lock. A message is encoded once for each core, and consecutive
 * messages reach each subscriber in one write. Subscribers share all but short writes by reference,
 * and a large message is held once for all cores and patterns.
 *
 * A topic's push messages are numbered, and a subscription gets exactly those that were posted
 * while publishers counted it. */
#pragma once

#include "core/base/glob.h"
#include "core/engine/client/client.h"
#include "core/runtime/core_set.h"

enum topic_kind {
    TOPIC_CHANNEL,
    TOPIC_PATTERN,
    TOPIC_SHARD_CHANNEL,
    TOPIC_FEED, /* its messages are RESP already, the same in both versions */
    TOPIC_KINDS
};

enum { PATTERN_BYTES_MAX = GLOB_PATTERN_BYTES_MAX };
#define PATTERN_TOO_LONG_ERROR "ERR a channel pattern cannot be longer than 4096 bytes"

/* As in Redis, no wildcard matches the empty name. */
static inline bool pattern_matches_channel(struct bytes pattern, struct bytes channel)
{
    return channel.length ? glob_match(pattern, channel) : pattern.length == 0;
}

/* The subscriber embeds this in its own record. */
struct subscription {
    struct client *client;
    struct topic *topic;
    uint64_t first_push, end_push;
    struct cds_list_head in_topic;
};

/* These three run on the client's core. */
MUST_CHECK bool subscription_start(struct subscription *subscription, struct client *client,
                                   enum topic_kind kind, struct bytes name);
/* Stops publishers from counting the subscription. Returns false while messages that counted it are
 * still queued; call it again later. */
bool subscription_wind_up(struct subscription *subscription);
/* Ends the subscription, and drops any messages that are still queued for it. */
void subscription_end(struct subscription *subscription);

struct message {
    enum topic_kind kind; /* patterns also match messages to a TOPIC_CHANNEL */
    struct bytes channel, payload;
    bool is_for_expiry;
    bool is_published; /* by PUBLISH or SPUBLISH */
};

/* Returns the cores that may have a subscriber to the message. */
struct core_set message_audience(const struct message *message);
/* Queues the message, and returns how many subscribers will get it. A subscriber for which there is
 * no memory is closed. */
uint64_t message_send(const struct message *message, struct core_set audience);

uint64_t topic_subscriber_count(enum topic_kind kind, struct bytes name);
