#include "core/engine/client/input.h"

#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/engine/client/auth.h"
#include "core/runtime/core.h"
#include "core/runtime/settings/setting.h"
#include "core/runtime/stats/metric.h"
#include "core/store/keyspace/lockset.h"

/* Many clients write a whole pipeline before they read any reply. A client with too much unread
 * output is therefore no longer served, but its input is still accepted, up to a limit far beyond
 * what such pipelines need. */
#define OUTPUT_BYTES_MAX ((size_t)(16 * MIB))
#define BACKLOG_BYTES_MAX ((size_t)MIB)
#define STALLED_BACKLOG_BYTES_MAX ((size_t)(128 * MIB))
/* The most that a client may buffer in either direction before AUTH, or while all clients together
 * exceed maxmemory-clients. */
#define RESTRICTED_BYTES_MAX ((size_t)(64 * KIB))

static int64_t bulk_max, request_max, all_buffers_max;

static const struct setting settings[] = {
    {.name = "proto-max-bulk-len",
     .type = SETTING_BYTES,
     .number = &bulk_max,
     .initial = "512mb",
     .min = MIB,
     .max = 2 * GIB,
     .help = "The longest argument, and so the longest key or string."},
    {.name = "client-query-buffer-limit",
     .type = SETTING_BYTES,
     .number = &request_max,
     .initial = "1gb",
     .min = MIB,
     .max = INT64_MAX,
     .help = "The longest request. A client that sends a longer one gets an error and is closed."},
    {.name = "maxmemory-clients",
     .type = SETTING_BYTES,
     .flags = SETTING_MAY_BE_SHARE,
     .number = &all_buffers_max,
     .initial = "20%",
     .max = INT64_MAX,
     .help = "A limit on the buffers of all clients together, as a size or a share; 0 for none. "
             "Beyond it a client with "
             "64 KiB unread is held back, a longer request is refused, and so is a read whose "
             "reply passes 1 MiB."},
};
REGISTER_SETTINGS(settings)

METRIC(total_net_input_bytes, "stats", METRIC_COUNTER, "Bytes of requests.")
METRIC(client_query_buffer_limit_disconnections, "stats", METRIC_COUNTER,
       "Clients closed because their request could not be held.")
METRIC(client_output_stalls, "stats", METRIC_COUNTER,
       "Number of times a client was paused until it had read its replies.")

static _Thread_local struct client *borrowers;

size_t input_bulk_max(void)
{
    return (size_t)LOAD_RELAXED(bulk_max);
}

bool client_memory_is_over_limit(void)
{
    int64_t limit = LOAD_RELAXED(all_buffers_max);
    return limit && memory_used(MEMORY_BUFFERS) > limit;
}

size_t input_reply_max(void)
{
    size_t limit = (size_t)LOAD_RELAXED(all_buffers_max);
    return limit ? MIN(MAX(limit, OUTPUT_BYTES_MAX), REPLY_BYTES_MAX) : REPLY_BYTES_MAX;
}

static bool is_over_shared_limit(const struct client *client)
{
    return !(client->flags & CLIENT_NO_EVICT) && client_memory_is_over_limit();
}

bool input_has_room_for_reply(const struct client *client, size_t bytes)
{
    return bytes <= SMALL_REPLY_BYTES_MAX || !is_over_shared_limit(client);
}

static bool exceeds(const struct client *client, size_t bytes, size_t usual_max)
{
    return unlikely(bytes > RESTRICTED_BYTES_MAX) &&
           (bytes > usual_max || auth_is_pending(client) || is_over_shared_limit(client));
}

OUT_OF_LINE static void refuse(struct client *client, const char *reason)
{
    struct reply reply = {.protocol = 2};
    metric_add(&client_query_buffer_limit_disconnections, 1);
    log_line(LOG_LEVEL_WARNING, "Closing client %lu: %s", client->id, reason);
    reply_error(&reply, "ERR %s", reason);
    client_send(client, &reply);
    reply_free(&reply);
    client->input.length = 0;
    client_close(client);
}

/* Doubling keeps the total copying linear. For a request of known length, the backlog grows little
 * beyond that length. */
static bool grow_backlog(struct client *client, size_t length)
{
    struct buffer *backlog = &client->backlog;
    size_t capacity = 2 * length, needed = client->progress.needed;
    if (needed > length)
        capacity = MIN(capacity, needed + RESTRICTED_BYTES_MAX);
    char *data = memory_realloc(MEMORY_BUFFERS, backlog->data, capacity);
    if (data)
        *backlog =
            (struct buffer){.data = data, .length = backlog->length, .capacity = memory_size(data)};
    return data;
}

static void append_to_backlog(struct client *client, struct bytes data)
{
    struct buffer *backlog = &client->backlog;
    size_t kept = backlog->data ? client->input.length : 0;
    if (!backlog->data || backlog->length + data.length > backlog->capacity) {
        if (kept && kept < backlog->length)
            memmove(backlog->data, client->input.data, kept);
        backlog->length = kept;
        if ((!backlog->data || kept + kept / 2 + data.length > backlog->capacity) &&
            !grow_backlog(client, kept + data.length)) {
            refuse(client, "the server has no memory for this request");
            return;
        }
    }
    memcpy(backlog->data + backlog->length, data.data, data.length);
    backlog->length += data.length;
    client->input.length = kept + data.length;
    client->input.data = backlog->data + backlog->length - client->input.length;
}

static void keep_borrowed(struct client *client)
{
    if (client->input.length && !client->backlog.data)
        append_to_backlog(client, client->input);
}

static void apply_backpressure(struct client *client)
{
    size_t length = client->input.length, needed = client->progress.needed;
    bool reading = true;
    if (length >= needed)
        reading =
            !exceeds(client, length,
                     client->stall == STALL_OUTPUT ? STALLED_BACKLOG_BYTES_MAX : BACKLOG_BYTES_MAX);
    else if (needed > (size_t)LOAD_RELAXED(request_max) && !(client->flags & CLIENT_REPLAYS))
        refuse(client, "Protocol error: the request is longer than client-query-buffer-limit");
    else if (length > RESTRICTED_BYTES_MAX && is_over_shared_limit(client) &&
             !(client->flags & CLIENT_REPLAYS))
        refuse(client, "the clients' buffers have reached maxmemory-clients");
    if (unlikely(reading != client->is_reading) && client->stream) {
        client->is_reading = reading;
        client->stream->ops->set_reading(client->stream, reading);
    }
    STORE_RELAXED(client->input_bytes, length);
}

static void on_data(struct stream *stream, struct bytes data)
{
    struct client *client = stream->user;
    metric_add(&total_net_input_bytes, (int64_t)data.length);
    if (unlikely(client->flags & CLIENT_CLOSING || data.length == 0))
        return;
    if (likely(client->input.length == 0 && !client->backlog.data)) {
        client->input = data;
        if (!client->is_borrower) {
            client->is_borrower = true;
            client->next_borrower = borrowers;
            borrowers = client;
        }
    } else {
        keep_borrowed(client);
        if (!(client->flags & CLIENT_CLOSING))
            append_to_backlog(client, data);
        STORE_RELAXED(client->active_ns, this_core.now_ns);
        apply_backpressure(client);
    }
    if (client->stall == STALL_NONE && client->input.length >= client->progress.needed)
        client_make_ready(client);
}

static void on_drain(struct stream *stream)
{
    struct client *client = stream->user;
    STORE_RELAXED(client->active_ns, this_core.now_ns);
    STORE_RELAXED(client->output_bytes, stream->queued_bytes);
    if (client->stall != STALL_OUTPUT)
        return;
    if (exceeds(client, stream->queued_bytes, OUTPUT_BYTES_MAX / 2))
        stream->wants_drain = true;
    else
        client_make_ready(client);
}

static void on_end(struct stream *stream)
{
    struct client *client = stream->user;
    client->input_has_ended = true;
    if (client->flags & CLIENT_BLOCKED)
        client_close(client);
    else if (client->stall == STALL_NONE)
        client_make_ready(client);
}

static void on_closed(struct stream *stream, const char *cause)
{
    struct client *client = stream->user;
    log_line(LOG_LEVEL_DEBUG, "Client %lu is gone: %s", client->id, cause);
    client->stream = NULL;
    client_close(client);
}

static void on_connected(struct stream *stream)
{
    (void)stream;
}

const struct stream_handler input_handler = {.on_data = on_data,
                                             .on_drain = on_drain,
                                             .on_end = on_end,
                                             .on_closed = on_closed,
                                             .on_connected = on_connected};

bool input_stall_for_output(struct client *client, size_t pending)
{
    struct stream *stream = client->stream;
    if (likely(!stream || !exceeds(client, stream->queued_bytes + pending, OUTPUT_BYTES_MAX)) ||
        client->flags & CLIENT_REPLICA)
        return false;
    metric_add(&client_output_stalls, 1);
    lockset_give_up(client); /* a starved request may already hold some shards */
    client->stall = STALL_OUTPUT;
    stream->wants_drain = true;
    return true;
}

void input_settle(struct client *client)
{
    if (client->input.length == 0 && client->backlog.data)
        buffer_free(&client->backlog);
    apply_backpressure(client);
    if (client->stream)
        STORE_RELAXED(client->output_bytes, client->stream->queued_bytes);
}

void input_return_borrowed(void)
{
    for (; borrowers; borrowers = borrowers->next_borrower) {
        borrowers->is_borrower = false;
        if (!(borrowers->flags & CLIENT_CLOSING))
            keep_borrowed(borrowers);
    }
}
