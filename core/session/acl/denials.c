/* The ACL log is a list, newest entry first. A denial that matches one of the latest few entries
 * increments that entry's count, so a client that keeps retrying does not push other entries
 * out. */
#include "core/session/acl/denials.h"

#include <pthread.h>

#include "core/base/memory.h"
#include "core/runtime/module.h"
#include "core/runtime/settings/setting.h"
#include "core/runtime/stats/metric.h"
#include "core/session/connection/clients.h"

enum {
    TEXT_BYTES_MAX = 2048,
    SIMILAR_SEARCH_MAX = 10,
    SIMILAR_WITHIN_MS = 60000,
    DEFAULT_COUNT = 10
};

struct denial {
    struct cds_list_head in_log;
    enum acl_denial kind;
    const char *context;
    int64_t id, count, first_ms, last_ms;
    struct bytes user, object, client; /* these point into `texts` */
    char texts[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CDS_LIST_HEAD(denials);
static int64_t length, length_max, next_id;

METRIC(acl_access_denied_auth, "stats", METRIC_COUNTER, "Number of failed logins.")
METRIC(acl_access_denied_cmd, "stats", METRIC_COUNTER,
       "Number of requests denied access to a command.")
METRIC(acl_access_denied_key, "stats", METRIC_COUNTER, "Number of requests denied access to a key.")
METRIC(acl_access_denied_channel, "stats", METRIC_COUNTER,
       "Number of requests denied access to a channel.")
METRIC(acl_access_denied_db, "stats", METRIC_COUNTER,
       "Number of requests denied access to a database.")

static const struct {
    const char *reason;
    const struct metric *metric;
} kinds[] = {[DENIED_DATABASE] = {"database", &acl_access_denied_db},
             [DENIED_COMMAND] = {"command", &acl_access_denied_cmd},
             [DENIED_KEY] = {"key", &acl_access_denied_key},
             [DENIED_LOGIN] = {"auth", &acl_access_denied_auth},
             [DENIED_CHANNEL] = {"channel", &acl_access_denied_channel}};

static void drop(struct denial *denial)
{
    cds_list_del(&denial->in_log);
    memory_free(MEMORY_BUFFERS, denial);
    length--;
}

static void trim_to(int64_t kept)
{
    pthread_mutex_lock(&lock);
    while (length > kept)
        drop(cds_list_entry(denials.prev, struct denial, in_log)); // NOLINT: drop unlinks it
    pthread_mutex_unlock(&lock);
}

static void trim(void)
{
    trim_to(LOAD_RELAXED(length_max));
}

static void clear(void)
{
    trim_to(0);
}
MODULE(acl_log, .stop = clear)

static const struct setting settings[] = {
    {.name = "acllog-max-len",
     .type = SETTING_INTEGER,
     .number = &length_max,
     .initial = "128",
     .max = INT32_MAX,
     .help = "Maximum number of entries in the ACL log."},
};
REGISTER_SETTINGS(settings)

static struct denial *denial_new(struct bytes user, struct bytes object, struct bytes client)
{
    struct bytes texts[] = {user, object, client};
    size_t size = sizeof(struct denial);
    for (size_t i = 0; i < ARRAY_COUNT(texts); i++)
        size += texts[i].length = MIN(texts[i].length, TEXT_BYTES_MAX);
    struct denial *denial = memory_alloc(MEMORY_BUFFERS, size);
    if (!denial)
        return NULL;
    char *end = denial->texts;
    for (size_t i = 0; i < ARRAY_COUNT(texts); end += texts[i++].length)
        texts[i].data = memcpy(end, texts[i].data, texts[i].length);
    *denial = (struct denial){.count = 1, .user = texts[0], .object = texts[1], .client = texts[2]};
    return denial;
}

static struct denial *find_similar(const struct denial *denial)
{
    struct denial *other;
    unsigned seen = 0;
    cds_list_for_each_entry (other, &denials, in_log) {
        if (seen++ == SIMILAR_SEARCH_MAX)
            break;
        if (other->kind == denial->kind && other->context == denial->context &&
            denial->last_ms - other->last_ms <= SIMILAR_WITHIN_MS &&
            bytes_equal(other->object, denial->object) && bytes_equal(other->user, denial->user))
            return other;
    }
    return NULL;
}

static void add(struct denial *denial)
{
    pthread_mutex_lock(&lock);
    struct denial *similar = find_similar(denial);
    denial->id = similar ? similar->id : next_id++;
    denial->first_ms = similar ? similar->first_ms : denial->last_ms;
    if (similar) {
        denial->count += similar->count;
        drop(similar);
    }
    cds_list_add(&denial->in_log, &denials);
    length++;
    pthread_mutex_unlock(&lock);
    trim();
}

void acl_log_denial(const struct call *call, enum acl_denial denial, struct bytes user,
                    struct bytes object)
{
    metric_add(kinds[denial].metric, 1);
    if (!LOAD_RELAXED(length_max))
        return;
    struct buffer client = {0};
    client_describe(&client, call->client);
    struct denial *entry = denial_new(user, object, buffer_bytes(&client));
    buffer_free(&client);
    if (!entry)
        return;
    entry->kind = denial;
    entry->last_ms = call->now_ms;
    entry->context = call->flags & CALL_IN_SCRIPT            ? "lua"
                     : call->client->flags & CLIENT_IN_MULTI ? "multi"
                                                             : "toplevel";
    add(entry);
}

static void reply_denial(struct reply *reply, const struct denial *denial, int64_t now_ms)
{
    reply_map(reply, 10);
    reply_string(reply, "count");
    reply_integer(reply, denial->count);
    reply_string(reply, "reason");
    reply_string(reply, kinds[denial->kind].reason);
    reply_string(reply, "context");
    reply_string(reply, denial->context);
    reply_string(reply, "object");
    reply_bulk(reply, denial->object);
    reply_string(reply, "username");
    reply_bulk(reply, denial->user);
    reply_string(reply, "age-seconds");
    reply_double(reply, (double)MAX(now_ms - denial->last_ms, 0) / 1000);
    reply_string(reply, "client-info");
    reply_bulk(reply, denial->client);
    reply_string(reply, "entry-id");
    reply_integer(reply, denial->id);
    reply_string(reply, "timestamp-created");
    reply_integer(reply, denial->first_ms);
    reply_string(reply, "timestamp-last-updated");
    reply_integer(reply, denial->last_ms);
}

static void reply_latest(struct call *call, int64_t count)
{
    pthread_mutex_lock(&lock);
    count = MAX(MIN(count, length), 0);
    reply_array(call->reply, (size_t)count);
    for (struct cds_list_head *at = denials.next; count-- > 0; at = at->next)
        reply_denial(call->reply, cds_list_entry(at, struct denial, in_log), call->now_ms);
    pthread_mutex_unlock(&lock);
}

static void run_log(struct call *call)
{
    int64_t count = DEFAULT_COUNT;
    if (call->argc > 3) {
        call_subcommand_error(call);
    } else if (call->argc == 3 && call_option_is(call, 2, "reset")) {
        clear();
        reply_ok(call->reply);
    } else if (call->argc == 2 || call_integer(call, 2, &count)) {
        reply_latest(call, count);
    }
}

// clang-format off
static const struct command commands[] = {
    {.name = "acl|log", .run = run_log, .arity = -2,
     .flags = CMD_ADMIN | CMD_NO_SCRIPT | CMD_LOADING | CMD_STALE,
     .syntax = "[count|RESET]",
     .summary = "Lists recent ACL denials and failed logins, or clears the list."},
};
// clang-format on
REGISTER_COMMANDS(commands)
