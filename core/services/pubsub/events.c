#include "core/services/pubsub/events.h"

#include <pthread.h>

#include "core/base/resp_encode.h"
#include "core/engine/client/output_limit.h"
#include "core/runtime/settings/setting.h"
#include "core/runtime/stats/metric.h"
#include "core/services/pubsub/push_queue.h"
#include "core/store/keyspace/change.h"
#include "core/store/keyspace/key.h"

/* notify-keyspace-events is held as one word. The low bits are those of enum event_class, and two
 * high bits select the channels. */
enum {
    ON_KEYSPACE_CHANNEL = 1 << 29,
    ON_KEYEVENT_CHANNEL = 1 << 30,
    ON_ANY_CHANNEL = ON_KEYSPACE_CHANNEL | ON_KEYEVENT_CHANNEL,
    EVENTS_ALL = EVENT_GENERIC | EVENT_STRING | EVENT_LIST | EVENT_SET | EVENT_HASH | EVENT_ZSET |
                 EVENT_EXPIRED | EVENT_EVICTED | EVENT_STREAM | EVENT_MODULE,
    SHORT_CHANNEL_BYTES = 512,
};

// clang-format off
static const struct {
    char letter;
    unsigned bits;
} letters[] = {
    {'A', EVENTS_ALL}, {'g', EVENT_GENERIC}, {'$', EVENT_STRING}, {'l', EVENT_LIST},
    {'s', EVENT_SET}, {'h', EVENT_HASH}, {'z', EVENT_ZSET}, {'x', EVENT_EXPIRED},
    {'e', EVENT_EVICTED}, {'t', EVENT_STREAM}, {'d', EVENT_MODULE}, {'n', EVENT_NEW},
    {'K', ON_KEYSPACE_CHANNEL}, {'E', ON_KEYEVENT_CHANNEL}, {'m', EVENT_MISS},
};
// clang-format on

static pthread_mutex_t listener_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned wanted;
static int64_t topic_count;

METRIC(keyspace_events_dropped, "stats", METRIC_COUNTER,
       "Number of keyspace events lost for lack of memory for a very long channel name.")

/* Publishes the payload on the channel PREFIX<db>__:SUFFIX. */
static void announce(const struct change *change, struct bytes prefix, struct bytes suffix,
                     struct bytes payload)
{
    char short_name[SHORT_CHANNEL_BYTES];
    size_t room = prefix.length + INTEGER_TEXT_MAX + strlen("__:") + suffix.length;
    char *name = room <= sizeof short_name ? short_name : memory_alloc(MEMORY_BUFFERS, room);
    if (!name) {
        metric_add(&keyspace_events_dropped, 1);
        return;
    }
    char *end = mempcpy(name, prefix.data, prefix.length);
    end += format_integer(end, change->key->db).length;
    end = mempcpy(mempcpy(end, "__:", strlen("__:")), suffix.data, suffix.length);
    struct message message = {.kind = TOPIC_CHANNEL,
                              .channel = {name, (size_t)(end - name)},
                              .payload = payload,
                              .is_for_expiry = events_is_expiry(change)};
    message_send(&message, message_audience(&message));
    if (name != short_name)
        memory_free(MEMORY_BUFFERS, name);
}

static void on_change(const struct change *change)
{
    unsigned bits = LOAD_RELAXED(wanted);
    if (!(bits & change->class))
        return;
    if (bits & ON_KEYSPACE_CHANNEL)
        announce(change, BYTES("__keyspace@"), change->key->name, bytes_of(change->event));
    if (bits & ON_KEYEVENT_CHANNEL)
        announce(change, BYTES("__keyevent@"), bytes_of(change->event), change->key->name);
}
CHANGE_LISTENER(LISTENER_KEYSPACE_EVENTS, .changed = on_change,
                .has_room = pushes_have_room_for_expiry)

static void update_listener(int topic_change)
{
    pthread_mutex_lock(&listener_lock);
    topic_count += topic_change;
    unsigned bits = LOAD_RELAXED(wanted);
    bool has_work = topic_count > 0 && bits & ON_ANY_CHANNEL && bits & ~(unsigned)ON_ANY_CHANNEL;
    change_listen(LISTENER_KEYSPACE_EVENTS, has_work);
    change_announce_misses(has_work && bits & EVENT_MISS);
    pthread_mutex_unlock(&listener_lock);
}

void events_count_topic(enum topic_kind kind, struct bytes name, int change)
{
    name.length = MIN(name.length, strlen("__key"));
    if (kind == TOPIC_PATTERN || (kind == TOPIC_CHANNEL && bytes_equal(name, BYTES("__key"))))
        update_listener(change);
}

static const char *parse_letters(struct bytes value)
{
    unsigned bits = 0;
    for (size_t at = 0; at < value.length; at++) {
        size_t i = 0;
        while (i < ARRAY_COUNT(letters) && letters[i].letter != value.data[at])
            i++;
        if (i == ARRAY_COUNT(letters))
            return "Invalid event class character. Use 'Ag$lshzxeKEtmdn'.";
        bits |= letters[i].bits;
    }
    STORE_RELAXED(wanted, bits);
    return NULL;
}

static void format_letters(struct buffer *out)
{
    unsigned left = wanted;
    for (size_t i = 0; i < ARRAY_COUNT(letters); i++) {
        if ((left & letters[i].bits) == letters[i].bits) {
            buffer_append(out, (struct bytes){&letters[i].letter, 1});
            left &= ~letters[i].bits;
        }
    }
}

static void letters_changed(void)
{
    update_listener(0);
}

static const struct setting settings[] = {
    {.name = "notify-keyspace-events",
     .type = SETTING_CUSTOM,
     .initial = "",
     .parse = parse_letters,
     .format = format_letters,
     .changed = letters_changed,
     .help = "Which changes to keys are published, in Redis's letters; Ex gives the expired "
             "events. Empty for none."},
};
REGISTER_SETTINGS(settings)
