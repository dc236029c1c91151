/* Who listens to what, and how a message reaches them.
 *
 * A topic is a channel or a pattern together with its subscribers on one core. Each core lists its
 * topics under its inbox's lock, so a publisher finds a topic, counts its subscribers and leaves
 * the message in one step. A filter tells which cores to ask; with no subscriber it takes no lock.
 *
 * The message is encoded once for each core, and a run of them is written once to each subscriber.
 * A topic's letters are numbered, and a subscription gets just those posted while it counted. */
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

/* Embedded in its user's record. */
struct subscription {
    struct client *client;
    struct topic *topic;
    uint64_t first_letter, end_letter;
    struct cds_list_head in_topic;
};

/* These three run on the client's core. */
MUST_CHECK bool subscription_start(struct subscription *subscription, struct client *client,
                                   enum topic_kind kind, struct bytes name);
/* It counts no longer. False while messages that counted it are on their way: ask again. */
bool subscription_wind_up(struct subscription *subscription);
/* Drops any such messages. */
void subscription_end(struct subscription *subscription);

struct message {
    enum topic_kind kind; /* patterns hear what goes to a TOPIC_CHANNEL */
    struct bytes channel, payload;
    bool is_for_expiry;
};

/* The cores that may have a subscriber to it. */
struct core_set message_audience(const struct message *message);
/* Returns how many will get it. A subscriber for whom there is no memory is closed. */
uint64_t message_send(const struct message *message, struct core_set audience);

uint64_t topic_subscriber_count(enum topic_kind kind, struct bytes name);
