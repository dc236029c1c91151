#include "core/engine/client/output_limit.h"

#include <inttypes.h>

#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/number.h"
#include "core/engine/client/input.h"
#include "core/runtime/core.h"
#include "core/runtime/settings/setting.h"
#include "core/runtime/stats/metric.h"

#define BEHIND_BYTES_MAX MIB
#define STUCK_AFTER_NS (2 * NS_PER_S)
#define AWAITED_REVIEW_NS NS_PER_MS
#define REVIEW_NS (100 * NS_PER_MS)

enum {
    WRITE_COST = 128,
    SEND_COST = 8 * KIB,  /* of the system call or packet that an idle connection then needs */
    BYTES_COST_MAX = MIB, /* a peer accepts about this much at once */
};

_Thread_local uint64_t output_push_cost;

struct limit {
    int64_t hard_bytes, soft_bytes, soft_s;
};

/* The state of a slow client, which has more than `behind_bytes` of unread output. */
struct slow_client {
    struct client *client;
    struct timer timer;
    size_t queued_bytes; /* at the last review */
    size_t pushed_bytes; /* an upper bound on how much of that is pushes */
    uint64_t read_ns, soft_since_ns;
    bool gets_expiry_events, is_awaited;
};

static const char *const class_names[] = {"normal", "slave", "pubsub"};
static struct limit limits[OUTPUT_CLASSES];
/* A client with more unread output than this counts as slow. It is well below every limit. */
static size_t behind_bytes;
static int awaited_count;

static int64_t read_awaited_count(void)
{
    return LOAD_RELAXED(awaited_count);
}

METRIC(client_output_buffer_limit_disconnections, "stats", METRIC_COUNTER,
       "Clients closed because too much of their output was unread.")
METRIC(expiry_awaited_clients, "clients", METRIC_GAUGE,
       "Clients that active expiry is waiting for, as they are behind with its events.",
       .read = read_awaited_count)

static bool is_limited(enum output_class class)
{
    return LOAD_RELAXED(limits[class].hard_bytes) || LOAD_RELAXED(limits[class].soft_bytes);
}

bool output_limit_is_passed(enum output_class class, size_t bytes, uint64_t *soft_since_ns)
{
    size_t hard = (size_t)LOAD_RELAXED(limits[class].hard_bytes);
    size_t soft = (size_t)LOAD_RELAXED(limits[class].soft_bytes);
    if (!soft || bytes < soft)
        *soft_since_ns = 0;
    else if (!*soft_since_ns)
        *soft_since_ns = this_core.now_ns;
    uint64_t soft_limit_ns = (uint64_t)LOAD_RELAXED(limits[class].soft_s) * NS_PER_S;
    return (hard && bytes >= hard) ||
           (*soft_since_ns && this_core.now_ns > *soft_since_ns + soft_limit_ns);
}

static enum output_class class_of(const struct client *client)
{
    return client->flags & CLIENT_SUBSCRIBER ? OUTPUT_PUBSUB : OUTPUT_NORMAL;
}

/* Replies stop when they go unread, but pushes would pile up without end. The pushes of a monitor
 * or a tracking client therefore fall under the pubsub limit, unless normal clients have a
 * limit. */
static bool is_too_far_behind(struct slow_client *slow_client)
{
    const struct client *client = slow_client->client;
    enum output_class class = class_of(client);
    if (class == OUTPUT_NORMAL && !is_limited(class))
        return output_limit_is_passed(OUTPUT_PUBSUB, slow_client->pushed_bytes,
                                      &slow_client->soft_since_ns);
    return output_limit_is_passed(class, slow_client->queued_bytes, &slow_client->soft_since_ns);
}

static void set_awaited(struct slow_client *slow_client, bool is_awaited)
{
    if (slow_client->is_awaited != is_awaited)
        __atomic_fetch_add(&awaited_count, is_awaited ? 1 : -1, __ATOMIC_RELAXED);
    slow_client->is_awaited = is_awaited;
}

static void end_slow_client(struct client *client, void *state)
{
    (void)client;
    struct slow_client *slow_client = state;
    set_awaited(slow_client, false);
    timer_stop(&slow_client->timer);
    memory_free(MEMORY_CLIENTS, slow_client);
}
CLIENT_PART(CLIENT_PART_OUTPUT_LIMIT, .end = end_slow_client, .outlasts_reset = true)

static void disconnect(struct client *client)
{
    metric_add(&client_output_buffer_limit_disconnections, 1);
    log_line(LOG_LEVEL_WARNING, "Closing client %" PRIu64 ": it has left %zu bytes unread",
             client->id, client->stream->queued_bytes);
    client_abort(client);
}

static void review(struct slow_client *slow_client, size_t just_pushed_bytes)
{
    size_t queued = slow_client->client->stream->queued_bytes;
    size_t if_unread = slow_client->queued_bytes + just_pushed_bytes;
    slow_client->pushed_bytes += just_pushed_bytes;
    if (queued < if_unread) {
        slow_client->read_ns = this_core.now_ns;
        slow_client->pushed_bytes -= MIN(slow_client->pushed_bytes, if_unread - queued);
    }
    slow_client->queued_bytes = queued;
    if (is_too_far_behind(slow_client)) {
        disconnect(slow_client->client);
        return;
    }
    set_awaited(slow_client, slow_client->gets_expiry_events &&
                                 this_core.now_ns < slow_client->read_ns + STUCK_AFTER_NS);
    uint64_t due_ns = this_core.now_ns + (slow_client->is_awaited ? AWAITED_REVIEW_NS : REVIEW_NS);
    if (!slow_client->timer.due_ns || due_ns < slow_client->timer.due_ns)
        timer_set(&slow_client->timer, due_ns);
}

static bool is_behind(const struct client *client)
{
    return client->stream && unlikely(client->stream->queued_bytes > LOAD_RELAXED(behind_bytes));
}

static void on_timer(struct timer *timer)
{
    struct slow_client *slow_client = CONTAINER_OF(timer, struct slow_client, timer);
    if (is_behind(slow_client->client)) {
        review(slow_client, 0);
    } else {
        slow_client->client->parts[CLIENT_PART_OUTPUT_LIMIT] = NULL;
        end_slow_client(slow_client->client, slow_client);
    }
}

static void watch(struct client *client, size_t just_pushed_bytes, bool is_for_expiry)
{
    struct slow_client *slow_client = client->parts[CLIENT_PART_OUTPUT_LIMIT];
    if (!slow_client) {
        slow_client = client->parts[CLIENT_PART_OUTPUT_LIMIT] =
            memory_alloc(MEMORY_CLIENTS, sizeof *slow_client);
        if (!slow_client) {
            disconnect(client);
            return;
        }
        *slow_client = (struct slow_client){
            .client = client, .timer.fire = on_timer, .read_ns = this_core.now_ns};
    }
    slow_client->gets_expiry_events |= is_for_expiry;
    review(slow_client, just_pushed_bytes);
}

void output_limit_check(struct client *client)
{
    /* A replica's connection holds only a window; its feed checks the rest against the limit. */
    if (is_behind(client) && is_limited(class_of(client)) &&
        !(client->flags & (CLIENT_PRIMARY | CLIENT_REPLICA)))
        watch(client, 0, false);
}

static void count_cost(const struct client *client, size_t length)
{
    bool is_idle = client->stream && !client->stream->queued_bytes;
    output_push_cost += (is_idle ? SEND_COST : WRITE_COST) + MIN(length, (size_t)BYTES_COST_MAX);
}

static void check_push(struct client *client, size_t length, bool is_for_expiry)
{
    if (client->stream && client->stream->queued_bytes > SMALL_PUSH_BYTES_MAX)
        client_memory_enforce(client);
    if (is_behind(client) && !(client->flags & CLIENT_CLOSING))
        watch(client, length, is_for_expiry);
}

void output_push(struct client *client, struct bytes encoded, bool is_for_expiry)
{
    count_cost(client, encoded.length);
    client_push(client, encoded);
    check_push(client, encoded.length, is_for_expiry);
}

void output_push_blob(struct client *client, struct blob *encoded, bool is_for_expiry)
{
    count_cost(client, encoded->length);
    client_push_blob(client, encoded);
    check_push(client, encoded->length, is_for_expiry);
}

bool output_holds_back_expiry(void)
{
    return LOAD_RELAXED(awaited_count);
}

size_t output_behind_bytes(void)
{
    return LOAD_RELAXED(behind_bytes);
}

static struct bytes take_word(struct bytes *text)
{
    while (text->length && *text->data == ' ')
        *text = (struct bytes){text->data + 1, text->length - 1};
    const char *space = memchr(text->data, ' ', text->length);
    struct bytes word = {text->data, space ? (size_t)(space - text->data) : text->length};
    *text = (struct bytes){text->data + word.length, text->length - word.length};
    return word;
}

static void store_limits(const struct limit *parsed)
{
    int64_t behind = BEHIND_BYTES_MAX;
    for (size_t i = 0; i < OUTPUT_CLASSES; i++) {
        STORE_RELAXED(limits[i].hard_bytes, parsed[i].hard_bytes);
        STORE_RELAXED(limits[i].soft_bytes, parsed[i].soft_bytes);
        STORE_RELAXED(limits[i].soft_s, parsed[i].soft_s);
        behind = parsed[i].hard_bytes ? MIN(behind, parsed[i].hard_bytes / 4) : behind;
        behind = parsed[i].soft_bytes ? MIN(behind, parsed[i].soft_bytes / 4) : behind;
    }
    STORE_RELAXED(behind_bytes, (size_t)behind);
}

/* A class that is not named keeps its limits. */
static const char *parse_limits(struct bytes value)
{
    struct limit parsed[OUTPUT_CLASSES];
    memcpy(parsed, limits, sizeof parsed);
    for (struct bytes name; (name = take_word(&value)).length;) {
        struct bytes hard = take_word(&value), soft = take_word(&value), time = take_word(&value);
        if (!time.length)
            return "Wrong number of arguments in buffer limit configuration.";
        struct limit *limit = bytes_is(name, "replica") ? &parsed[OUTPUT_REPLICA] : NULL;
        for (size_t i = 0; i < OUTPUT_CLASSES; i++)
            limit = bytes_is(name, class_names[i]) ? &parsed[i] : limit;
        if (!limit)
            return "Invalid client class specified in buffer limit configuration.";
        if (!parse_byte_size(hard, &limit->hard_bytes) ||
            !parse_byte_size(soft, &limit->soft_bytes) || !parse_integer(time, &limit->soft_s) ||
            limit->soft_s < 0 || limit->soft_s > INT32_MAX)
            return "Error in hard, soft or soft_seconds setting in buffer limit configuration.";
    }
    store_limits(parsed);
    return NULL;
}

static void format_limits(struct buffer *out)
{
    for (size_t i = 0; i < OUTPUT_CLASSES; i++)
        buffer_printf(out, "%s%s %" PRId64 " %" PRId64 " %" PRId64, i ? " " : "", class_names[i],
                      limits[i].hard_bytes, limits[i].soft_bytes, limits[i].soft_s);
}

static const struct setting settings[] = {
    {.name = "client-output-buffer-limit",
     .type = SETTING_CUSTOM,
     .flags = SETTING_WORDS | SETTING_REPEATS,
     .separator = " ",
     .initial = "normal 0 0 0 replica 256mb 64mb 60 pubsub 32mb 8mb 60",
     .parse = parse_limits,
     .format = format_limits,
     .help =
         "For each class of client: the unread output at which it is closed at once, the "
         "amount at which it is closed after a time, and that time in seconds; 0 for no limit."},
};
REGISTER_SETTINGS(settings)
