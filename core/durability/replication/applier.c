#include "core/durability/replication/applier.h"

#include "core/base/buffer_chain.h"
#include "core/base/log.h"
#include "core/durability/replication/backlog.h"
#include "core/engine/client/client.h"
#include "core/engine/command/gate.h"
#include "core/runtime/core.h"
#include "core/runtime/stats/metric.h"
#include "core/store/keyspace/shard.h"

enum { ERROR_BYTES_SHOWN = 100 };

METRIC(unexpected_error_replies, "stats", METRIC_COUNTER,
       "Number of commands from the primary that have failed on this replica.")

static struct applier {
    struct stream proxy;
    struct client *client; /* NULL once it has ended */
    void (*wake)(void);
    struct buffer first;
    struct buffer_chain pending;
    /* Byte counts of the stream: given to the client, admitted by the gate, and applied. */
    uint64_t received, admitted, applied;
    /* The last command and the start of its reply, until check_last_reply has examined it. */
    const struct command *command;
    const struct reply *reply;
    size_t mark;
    const char *failure;
    bool is_reading, is_ack_requested, is_due, has_diverged;
} applier;

static void fail(const char *cause, bool has_diverged)
{
    applier.failure = applier.failure ? applier.failure : cause;
    applier.has_diverged |= has_diverged;
    applier.wake();
}

/* A pop removes nothing that its reply cannot hold, so a failed reply means that we have
 * diverged. */
static void notice_lost_reply(void)
{
    if (applier.reply && unlikely(reply_has_failed(applier.reply)))
        fail("there was no memory for the reply to one of its commands", true);
}

/* As in Redis, the stream continues after a command that fails, since a resynchronisation would not
 * help with a command that Mayfly lacks. The two exceptions end the link: a lack of memory, which a
 * resynchronisation does fix, and a failed SELECT, after which writes would go to the wrong
 * database. */
static void check_last_reply(void)
{
    static uint64_t quiet_until_ns;
    const struct reply *reply = applier.reply;
    notice_lost_reply();
    applier.reply = NULL;
    if (likely(!reply || reply_has_failed(reply) || !reply_is_error_at(reply, applier.mark)))
        return;
    struct bytes error = {reply->text.data + applier.mark + 1,
                          reply->text.length - applier.mark - strlen("-\r\n")};
    const char *name = applier.command ? applier.command->name : "a command that Mayfly lacks";
    metric_add(&unexpected_error_replies, 1);
    if (this_core.now_ns >= quiet_until_ns) {
        quiet_until_ns = this_core.now_ns + NS_PER_S;
        log_line(LOG_LEVEL_WARNING, "This replica differs from its primary: %s has failed: %.*s",
                 name, BYTES_SHOWN(error, ERROR_BYTES_SHOWN));
    }
    if (strncmp(error.data, "OOM", strlen("OOM")) == 0)
        fail("there was no memory for one of its commands", true);
    else if (strcmp(name, "select") == 0)
        fail("it uses more databases than `databases` allows", true);
}

static uint64_t consumed(void)
{
    return applier.received - applier.client->input.length;
}

static void note_progress(void)
{
    if (!(applier.client->flags & CLIENT_IN_MULTI))
        applier.applied = MIN(consumed(), applier.admitted);
}

static void note_call(const struct call *call, size_t mark)
{
    applier.command = call->command;
    applier.reply = call->reply;
    applier.mark = mark;
    if (call->parent)
        return;
    note_progress();
    applier.admitted = MAX(applier.admitted, consumed() + call->request_bytes);
    if (!applier.is_due) {
        applier.is_due = true;
        applier.wake();
    }
}

bool applier_admit(struct call *call)
{
    if (call->client != applier.client)
        return true;
    check_last_reply();
    if (unlikely(applier.has_diverged)) {
        reply_ok(call->reply);
        return false;
    }
    note_call(call, reply_mark(call->reply));
    return true;
}

void applier_note_refusal(struct call *call, size_t mark)
{
    if (call->client != applier.client)
        return;
    if (applier.mark != mark)
        check_last_reply();
    note_call(call, mark);
}

void applier_note_ack_request(void)
{
    applier.is_ack_requested = true;
}

void applier_update_backlog(void)
{
    DEBUG_ASSERT(core_index() == 0);
    if (!applier.client || applier.has_diverged)
        return;
    applier.is_due = false;
    note_progress();
    for (uint64_t left; (left = applier.applied - (applier.received - applier.pending.length));) {
        struct bytes piece = buffer_chain_front(&applier.pending);
        piece.length = MIN(piece.length, left);
        if (!backlog_append(piece, applier.client->db)) {
            fail("the backlog has a gap", true);
            return;
        }
        buffer_chain_drop(&applier.pending, piece.length);
    }
}

/* If a command such as a long script is still running, it is unknown whether it will take effect,
 * so the replica counts as diverged. */
static void detach_client(void)
{
    applier_update_backlog();
    applier.has_diverged |= applier.client->kept != NULL;
    applier.client = NULL;
}

static bool drop_replies(struct stream *stream, struct bytes data)
{
    (void)stream, (void)data;
    check_last_reply();
    return true;
}

static bool drop_blob(struct stream *stream, struct blob *blob, struct bytes part)
{
    (void)blob;
    return drop_replies(stream, part);
}

static void set_reading(struct stream *stream, bool reading)
{
    (void)stream;
    applier.is_reading = reading;
    applier.wake();
}

static void on_client_end(struct stream *stream)
{
    (void)stream;
    notice_lost_reply();
    fail(applier.client->input_has_ended ? "the connection has ended" : "its client was closed",
         false);
    detach_client();
}

bool applier_begin(const struct stream *link, struct buffer *first, void (*wake)(void))
{
    assert(core_index() == 0);
    static struct stream_ops ops = {.write = drop_replies,
                                    .write_blob = drop_blob,
                                    .set_reading = set_reading,
                                    .close = on_client_end,
                                    .abort = on_client_end};
    ops.name = link->ops->name;
    applier = (struct applier){.proxy = {.ops = &ops, .local = link->local, .peer = link->peer},
                               .wake = wake,
                               .is_reading = true};
    struct backlog_state now = backlog_state();
    if (now.db >= database_count)
        backlog_reset();
    if (!now.is_kept || now.db >= database_count || !(applier.client = client_new(&applier.proxy)))
        return false;
    client_set_flags(applier.client,
                     CLIENT_PRIMARY | CLIENT_REPLAYS | CLIENT_AUTHENTICATED | CLIENT_NO_EVICT,
                     true);
    gate_switch(GATE_REPLICATION, applier.client, true);
    STORE_RELAXED(applier.client->db, now.db);
    applier.first = *first;
    *first = (struct buffer){0};
    applier_take(buffer_bytes(&applier.first));
    return true;
}

void applier_take(struct bytes data)
{
    DEBUG_ASSERT(core_index() == 0);
    if (!applier.client || applier.client->flags & CLIENT_CLOSING || applier.failure)
        return;
    if (!buffer_chain_append(&applier.pending, data)) {
        fail("out of memory", true);
        return;
    }
    applier.received += data.length;
    applier.proxy.handler->on_data(&applier.proxy, data);
}

void applier_end_input(void)
{
    if (applier.client)
        applier.proxy.handler->on_end(&applier.proxy);
}

void applier_end(void)
{
    assert(core_index() == 0);
    if (applier.client) {
        detach_client();
        applier.proxy.handler->on_closed(&applier.proxy, "the link was given up");
    }
    if (applier.has_diverged)
        backlog_reset();
    buffer_free(&applier.first);
    buffer_chain_clear(&applier.pending);
    applier = (struct applier){0};
}

bool applier_wants_input(void)
{
    return applier.is_reading;
}

const char *applier_failure(void)
{
    return applier.failure;
}

bool applier_take_ack_request(void)
{
    bool is_requested = applier.is_ack_requested;
    applier.is_ack_requested = false;
    return is_requested;
}
