#include "core/durability/replication/wait.h"

#include <pthread.h>

#include "core/base/memory.h"
#include "core/durability/replication/replica.h"
#include "core/durability/replication/role.h"
#include "core/durability/storage/shutdown.h"
#include "core/engine/command/call.h"
#include "core/runtime/core.h"

/* in effect for ever, but within the monotonic clock's range */
#define TIMEOUT_MS_MAX ((int64_t)1 << 43)

struct waiting {
    struct client *client;
    uint64_t offset, deadline_ns;
    int64_t wanted_count;
    struct cds_list_head in_list;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CDS_LIST_HEAD(list);

void wait_note_progress(uint64_t offset)
{
    struct waiting *waiting;
    pthread_mutex_lock(&lock);
    cds_list_for_each_entry (waiting, &list, in_list)
        if (waiting->offset <= offset)
            client_wake(waiting->client);
    pthread_mutex_unlock(&lock);
}

static void release(void *state)
{
    struct waiting *waiting = state;
    pthread_mutex_lock(&lock);
    cds_list_del(&waiting->in_list);
    pthread_mutex_unlock(&lock);
    client_set_flags(waiting->client, CLIENT_BLOCKED, false);
    memory_free(MEMORY_BUFFERS, waiting);
}

/* A client stays on its core, so the core's last write is no earlier than the client's. */
static bool parse_waiting(struct call *call, struct waiting *waiting)
{
    int64_t timeout_ms;
    if (role_is_replica())
        return call_error(call, "ERR WAIT cannot be used with replica instances. Writes to a "
                                "replica are local, and are not propagated.");
    if (!call_integer(call, 1, &waiting->wanted_count) ||
        !call_integer_within(call, 2, INT64_MIN, INT64_MAX,
                             "ERR timeout is not an integer or out of range", &timeout_ms))
        return false;
    if (timeout_ms < 0)
        return call_error(call, "ERR timeout is negative");
    if (timeout_ms > INT64_MAX - call->now_ms)
        return call_error(call, "ERR timeout is out of range");
    uint64_t own_end = journal_end_of_own_writes(replica_journal);
    waiting->client = call->client;
    waiting->offset = own_end <= journal_end(replica_journal) ? own_end : 0;
    waiting->deadline_ns =
        timeout_ms ? this_core.now_ns + (uint64_t)MIN(timeout_ms, TIMEOUT_MS_MAX) * NS_PER_MS
                   : NEVER_NS;
    return true;
}

/* Blocks the client, or returns NULL if the call has been answered at once. */
static struct waiting *begin_waiting(struct call *call)
{
    struct waiting asked = {0};
    if (!parse_waiting(call, &asked))
        return NULL;
    int64_t count = replicas_count_at(asked.offset);
    if (count >= asked.wanted_count || call->parent) {
        reply_integer(call->reply, count);
        return NULL;
    }
    struct waiting *waiting = memory_alloc(MEMORY_BUFFERS, sizeof *waiting);
    if (!waiting) {
        call_out_of_memory(call);
        return NULL;
    }
    *waiting = asked;
    pthread_mutex_lock(&lock);
    cds_list_add_tail(&waiting->in_list, &list);
    pthread_mutex_unlock(&lock);
    call_keep_for_reply(call, waiting, release);
    client_set_flags(call->client, CLIENT_BLOCKED, true);
    backlog_request_acks(waiting->offset);
    return waiting;
}

static void run_wait(struct call *call)
{
    struct waiting *waiting = call_kept(call);
    if (!waiting && !(waiting = begin_waiting(call)))
        return;
    int64_t count = replicas_count_at(waiting->offset);
    if (role_is_replica()) {
        call_error(call, "UNBLOCKED force unblock from blocking operation, instance state changed "
                         "(master -> replica?)");
        client_close(call->client);
    } else if (count >= waiting->wanted_count || this_core.now_ns >= waiting->deadline_ns) {
        reply_integer(call->reply, count);
    } else {
        call_wait(call, waiting->deadline_ns);
    }
}

// clang-format off
static const struct command commands[] = {
    {.name = "wait", .run = run_wait, .arity = 3, .categories = ACL_CONNECTION,
     .syntax = "replicas milliseconds",
     .summary = "Waits until that many replicas have acknowledged this connection's writes, and "
                "returns how many have."},
};
// clang-format on
REGISTER_COMMANDS(commands)

static void find_earliest(const struct replica *replica, void *context)
{
    uint64_t *earliest = context, offset = LOAD_RELAXED(replica->acked_offset);
    if (LOAD_RELAXED(replica->state) == REPLICA_IS_ONLINE && !replica->uses_sync)
        *earliest = MIN(*earliest, offset);
}

static bool replicas_have_caught_up(void)
{
    uint64_t end = backlog_end_to_acknowledge(), earliest = end;
    replicas_visit(find_earliest, &earliest);
    if (earliest < end)
        backlog_request_acks(end);
    return earliest == end;
}

AT_LOAD(register_shutdown_condition)
{
    shutdown_set_condition(replicas_have_caught_up);
}
