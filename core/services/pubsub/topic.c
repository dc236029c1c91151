#include "core/services/pubsub/topic.h"

#include <stdlib.h>

#include "core/base/dict.h"
#include "core/base/hash.h"
#include "core/base/resp_encode.h"
#include "core/engine/client/output_limit.h"
#include "core/services/pubsub/channel_index.h"
#include "core/services/pubsub/push_queue.h"

enum {
    FILTER_SLOTS = 4096,
    PATTERN_SLOT = FILTER_SLOTS,
    FRAMING_BYTES_MAX = 32 + 3 * (ENCODED_HEADER_MAX + 2),
};
#define STILL_SUBSCRIBED UINT64_MAX

/* Only its own core changes a topic, under the push queue's lock, except that publishers raise
 * `pushes_posted`. It is listed while `subscriber_count` is above 0, and is freed once nothing
 * points at it. */
struct topic {
    enum topic_kind kind;
    uint64_t subscriber_count, pushes_posted, pushes_delivered;
    struct cds_list_head subscriptions, in_patterns;
    struct dict_node node;
};

static struct directory {
    struct dict topics[TOPIC_KINDS];
    struct cds_list_head patterns; /* oldest first; set up with the first of them */
    uint32_t topics_in_slot[FILTER_SLOTS + 1];
} CACHE_ALIGNED directories[CORES_MAX];

static struct core_set filter[FILTER_SLOTS + 1];

static size_t slot_of(enum topic_kind kind, struct bytes name)
{
    return kind == TOPIC_PATTERN ? PATTERN_SLOT : hash_bytes(name) % FILTER_SLOTS;
}

static struct topic *find(unsigned core, enum topic_kind kind, struct bytes name)
{
    struct dict_node *node = dict_find(&directories[core].topics[kind], name);
    return node ? CONTAINER_OF(node, struct topic, node) : NULL;
}

static bool list(struct topic *topic)
{
    struct directory *directory = &directories[core_index()];
    directory->topics[topic->kind].kind = MEMORY_BUFFERS;
    if (!dict_add(&directory->topics[topic->kind], &topic->node))
        return false;
    size_t slot = slot_of(topic->kind, dict_key(&topic->node));
    if (!directory->patterns.next)
        CDS_INIT_LIST_HEAD(&directory->patterns);
    if (topic->kind == TOPIC_PATTERN)
        cds_list_add_tail(&topic->in_patterns, &directory->patterns);
    if (directory->topics_in_slot[slot]++ == 0)
        core_set_join(&filter[slot], true);
    return true;
}

static void unlist(struct topic *topic)
{
    struct directory *directory = &directories[core_index()];
    size_t slot = slot_of(topic->kind, dict_key(&topic->node));
    dict_remove(&directory->topics[topic->kind], &topic->node);
    if (topic->kind == TOPIC_PATTERN)
        cds_list_del(&topic->in_patterns);
    if (--directory->topics_in_slot[slot] == 0)
        core_set_join(&filter[slot], false);
}

static struct topic *topic_new(enum topic_kind kind, struct bytes name)
{
    struct topic *topic = dict_record_new(MEMORY_BUFFERS, sizeof *topic, name);
    if (!topic || !channel_index_add(kind, name)) {
        memory_free(MEMORY_BUFFERS, topic);
        return NULL;
    }
    topic->kind = kind;
    CDS_INIT_LIST_HEAD(&topic->subscriptions);
    return topic;
}

static void free_if_unused(struct topic *topic)
{
    if (cds_list_empty(&topic->subscriptions) && topic->pushes_delivered == topic->pushes_posted)
        memory_free(MEMORY_BUFFERS, topic);
}

bool subscription_start(struct subscription *subscription, struct client *client,
                        enum topic_kind kind, struct bytes name)
{
    struct topic *topic = find(core_index(), kind, name);
    if (!topic && !(topic = topic_new(kind, name)))
        return false;
    push_queue_lock(core_index());
    bool is_listed = topic->subscriber_count > 0 || list(topic);
    if (is_listed) {
        push_queue_seal(core_index());
        *subscription = (struct subscription){.client = client,
                                              .topic = topic,
                                              .first_push = topic->pushes_posted,
                                              .end_push = STILL_SUBSCRIBED};
        cds_list_add_tail(&subscription->in_topic, &topic->subscriptions);
        topic->subscriber_count++;
    }
    push_queue_unlock(core_index());
    if (!is_listed) {
        channel_index_remove(kind, name);
        free_if_unused(topic);
    }
    return is_listed;
}

bool subscription_wind_up(struct subscription *subscription)
{
    struct topic *topic = subscription->topic;
    if (subscription->end_push == STILL_SUBSCRIBED) {
        push_queue_lock(core_index());
        push_queue_seal(core_index());
        subscription->end_push = topic->pushes_posted;
        if (--topic->subscriber_count == 0)
            unlist(topic);
        push_queue_unlock(core_index());
        if (topic->subscriber_count == 0)
            channel_index_remove(topic->kind, dict_key(&topic->node));
    }
    return topic->pushes_delivered >= subscription->end_push;
}

void subscription_end(struct subscription *subscription)
{
    subscription_wind_up(subscription);
    push_queue_lock(core_index());
    cds_list_del(&subscription->in_topic);
    push_queue_unlock(core_index());
    free_if_unused(subscription->topic);
}

/* Converts RESP2 messages to RESP3 in place. The two forms differ only in their first byte. */
static void turn_into_pushes(struct push_message *push)
{
    for (char *at = push->data; at < push->data + push->length;) {
        int bulks = at[1] - '0';
        *at = AS_PUSH;
        for (at += strlen("*3\r\n"); bulks > 0; bulks--) {
            size_t length = strtoul(at + 1, &at, 10);
            at += length + 2 * strlen("\r\n");
        }
    }
}

/* Delivers to the subscribers that use this protocol. Returns whether any use the other one. */
static bool deliver_in(uint8_t protocol, const struct push_message *push)
{
    const struct topic *topic = push->subject;
    const struct subscription *subscription;
    bool has_others = false;
    cds_list_for_each_entry (subscription, &topic->subscriptions, in_topic) {
        if (subscription->client->protocol != protocol)
            has_others = true;
        else if (topic->pushes_delivered >= subscription->first_push &&
                 topic->pushes_delivered < subscription->end_push)
            output_push(subscription->client, push_message_bytes(push), push->is_for_expiry);
    }
    return has_others;
}

static void deliver(struct push_message *push)
{
    struct topic *topic = push->subject;
    if (deliver_in(2, push)) {
        if (topic->kind != TOPIC_FEED)
            turn_into_pushes(push);
        deliver_in(3, push);
    }
    topic->pushes_delivered++;
    free_if_unused(topic);
}

static char *encode_message(char *out, const struct topic *topic, const struct message *message)
{
    const struct bytes openings[] = {
        [TOPIC_CHANNEL] = BYTES("*3\r\n$7\r\nmessage\r\n"),
        [TOPIC_PATTERN] = BYTES("*4\r\n$8\r\npmessage\r\n"),
        [TOPIC_SHARD_CHANNEL] = BYTES("*3\r\n$8\r\nsmessage\r\n"),
    };
    if (topic->kind == TOPIC_FEED)
        return mempcpy(out, message->payload.data, message->payload.length);
    out = mempcpy(out, openings[topic->kind].data, openings[topic->kind].length);
    if (topic->kind == TOPIC_PATTERN)
        out = encode_bulk(out, dict_key(&topic->node));
    return encode_bulk(encode_bulk(out, message->channel), message->payload);
}

static uint64_t post(unsigned core, struct topic *topic, const struct message *message)
{
    struct push_message header = {.deliver = deliver,
                                  .subject = topic,
                                  .is_joinable = true,
                                  .is_for_expiry = message->is_for_expiry};
    struct push_message *push =
        push_queue_begin(core, &header,
                         FRAMING_BYTES_MAX + topic->node.key_length + message->channel.length +
                             message->payload.length);
    if (unlikely(!push)) {
        const struct subscription *subscription;
        cds_list_for_each_entry (subscription, &topic->subscriptions, in_topic)
            client_kill(subscription->client);
        return 0;
    }
    topic->pushes_posted += push->length == 0;
    push_queue_finish(core, encode_message(push->data + push->length, topic, message),
                      topic->subscriber_count);
    return topic->subscriber_count;
}

struct core_set message_audience(const struct message *message)
{
    struct core_set audience = {0};
    core_set_merge(&audience, &filter[slot_of(message->kind, message->channel)]);
    if (message->kind == TOPIC_CHANNEL)
        core_set_merge(&audience, &filter[PATTERN_SLOT]);
    return audience;
}

uint64_t message_send(const struct message *message, struct core_set audience)
{
    uint64_t receivers = 0;
    for (unsigned core; core_set_take(&audience, &core);) {
        push_queue_lock(core);
        struct topic *topic = find(core, message->kind, message->channel);
        if (topic)
            receivers += post(core, topic, message);
        if (message->kind == TOPIC_CHANNEL)
            cds_list_for_each_entry (topic, &directories[core].patterns, in_patterns)
                if (pattern_matches_channel(dict_key(&topic->node), message->channel))
                    receivers += post(core, topic, message);
        push_queue_unlock(core);
    }
    return receivers;
}

uint64_t topic_subscriber_count(enum topic_kind kind, struct bytes name)
{
    uint64_t count = 0;
    struct core_set cores = {0};
    core_set_merge(&cores, &filter[slot_of(kind, name)]);
    for (unsigned core; core_set_take(&cores, &core);) {
        push_queue_lock(core);
        const struct topic *topic = find(core, kind, name);
        count += topic ? topic->subscriber_count : 0;
        push_queue_unlock(core);
    }
    return count;
}
