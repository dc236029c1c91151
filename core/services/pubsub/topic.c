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
    LARGE_MESSAGE_BYTES = 16 * KIB,
    /* Below either of these, copying a write for each reader is cheaper than sharing it. */
    SHARED_BYTES_MIN = 2 * KIB,
    SHARING_READERS_MIN = 4,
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

/* The state of the push message that this core is delivering, which may take several slices. */
static _Thread_local struct {
    struct cds_list_head *next; /* in the topic's subscriptions; NULL between messages */
    struct blob *shared[2];     /* the message's RESP2 and RESP3 forms, once they are needed */
} fanout;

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
    directory->topics[topic->kind].kind = MEMORY_CLIENTS;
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
    struct topic *topic = dict_record_new(MEMORY_CLIENTS, sizeof *topic, name);
    if (!topic || !channel_index_add(kind, name)) {
        memory_free(MEMORY_CLIENTS, topic);
        return NULL;
    }
    topic->kind = kind;
    CDS_INIT_LIST_HEAD(&topic->subscriptions);
    return topic;
}

static void free_if_unused(struct topic *topic)
{
    if (cds_list_empty(&topic->subscriptions) && topic->pushes_delivered == topic->pushes_posted)
        memory_free(MEMORY_CLIENTS, topic);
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
    if (fanout.next == &subscription->in_topic)
        fanout.next = fanout.next->next;
    cds_list_del(&subscription->in_topic);
    push_queue_unlock(core_index());
    free_if_unused(subscription->topic);
}

/* Converts the messages between RESP2 and RESP3 in place. The two forms differ only in their first
 * byte. */
static void set_marker(struct push_message *push, char marker)
{
    push->data[0] = marker;
    for (char *at = push->data; !push->tail && at < push->data + push->length;) {
        int bulks = at[1] - '0';
        *at = marker;
        for (at += strlen("*3\r\n"); bulks > 0; bulks--) {
            size_t length = strtoul(at + 1, &at, 10);
            at += length + 2 * strlen("\r\n");
        }
    }
}

static void deliver_to(struct client *client, struct push_message *push)
{
    const struct topic *topic = push->subject;
    bool is_push = client->protocol > 2 && topic->kind != TOPIC_FEED;
    char marker = is_push ? AS_PUSH : AS_ARRAY;
    struct blob **shared = &fanout.shared[is_push];
    if (!*shared && topic->kind != TOPIC_FEED && push->data[0] != marker)
        set_marker(push, marker);
    if (!*shared && push->length >= SHARED_BYTES_MIN &&
        topic->subscriber_count >= SHARING_READERS_MIN &&
        (*shared = blob_new_for_readers(push->length)))
        memcpy((*shared)->data, push->data, push->length);
    if (*shared)
        output_push_blob(client, *shared, push->is_for_expiry);
    else
        output_push(client, push_message_bytes(push), push->is_for_expiry);
    if (push->tail)
        output_push_blob(client, push->tail, push->is_for_expiry);
}

static void deliver(struct push_message *push)
{
    struct topic *topic = push->subject;
    if (!fanout.next)
        fanout.next = topic->subscriptions.next;
    while (fanout.next != &topic->subscriptions) {
        if (push_queue_suspend_delivery())
            return;
        const struct subscription *subscription =
            CONTAINER_OF(fanout.next, struct subscription, in_topic);
        fanout.next = fanout.next->next;
        if (topic->pushes_delivered >= subscription->first_push &&
            topic->pushes_delivered < subscription->end_push)
            deliver_to(subscription->client, push);
    }
    for (size_t i = 0; i < ARRAY_COUNT(fanout.shared); i++)
        if (fanout.shared[i])
            blob_release(fanout.shared[i]);
    memset(&fanout, 0, sizeof fanout);
    topic->pushes_delivered++;
    free_if_unused(topic);
}

/* A message consists of a head, which depends on the topic, and a tail, which does not. */
static char *encode_head(char *out, const struct topic *topic)
{
    const struct bytes openings[] = {
        [TOPIC_CHANNEL] = BYTES("*3\r\n$7\r\nmessage\r\n"),
        [TOPIC_PATTERN] = BYTES("*4\r\n$8\r\npmessage\r\n"),
        [TOPIC_SHARD_CHANNEL] = BYTES("*3\r\n$8\r\nsmessage\r\n"),
        [TOPIC_FEED] = BYTES(""),
    };
    out = mempcpy(out, openings[topic->kind].data, openings[topic->kind].length);
    return topic->kind == TOPIC_PATTERN ? encode_bulk(out, dict_key(&topic->node)) : out;
}

static char *encode_tail(char *out, const struct message *message)
{
    if (message->kind == TOPIC_FEED)
        return mempcpy(out, message->payload.data, message->payload.length);
    return encode_bulk(encode_bulk(out, message->channel), message->payload);
}

/* Encodes a large message's tail into `*tail`, unless an earlier topic has. */
static uint64_t post(unsigned core, struct topic *topic, const struct message *message,
                     struct blob **tail)
{
    size_t length = message->channel.length + message->payload.length;
    bool is_large = length >= LARGE_MESSAGE_BYTES;
    if (unlikely(is_large) && !*tail && (*tail = blob_new_for_readers(FRAMING_BYTES_MAX + length)))
        (*tail)->length = (size_t)(encode_tail((*tail)->data, message) - (*tail)->data);
    struct push_message header = {.deliver = deliver,
                                  .subject = topic,
                                  .tail = *tail,
                                  .is_published = message->is_published,
                                  .is_joinable = !is_large,
                                  .is_for_expiry = message->is_for_expiry};
    size_t room = FRAMING_BYTES_MAX + topic->node.key_length + (is_large ? 0 : length);
    struct push_message *push = is_large && !*tail ? NULL : push_queue_begin(core, &header, room);
    if (unlikely(!push)) {
        const struct subscription *subscription;
        cds_list_for_each_entry (subscription, &topic->subscriptions, in_topic)
            client_kill(subscription->client);
        return 0;
    }
    topic->pushes_posted += push->length == 0;
    char *end = encode_head(push->data + push->length, topic);
    push_queue_finish(core, is_large ? end : encode_tail(end, message), topic->subscriber_count);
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
    struct blob *tail = NULL;
    for (unsigned core; core_set_take(&audience, &core);) {
        push_queue_lock(core);
        struct topic *topic = find(core, message->kind, message->channel);
        if (topic)
            receivers += post(core, topic, message, &tail);
        if (message->kind == TOPIC_CHANNEL)
            cds_list_for_each_entry (topic, &directories[core].patterns, in_patterns)
                if (pattern_matches_channel(dict_key(&topic->node), message->channel))
                    receivers += post(core, topic, message, &tail);
        push_queue_unlock(core);
    }
    if (tail)
        blob_release(tail);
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
