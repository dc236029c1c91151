/* CLIENT LIST, INFO and KILL. */
#include "core/session/connection/clients.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/base/number.h"
#include "core/engine/command/call.h"
#include "core/runtime/core.h"
#include "core/session/acl/users.h"

enum { KINDS = CLIENT_REPLICA | CLIENT_PRIMARY | CLIENT_SUBSCRIBER, ANY_KIND = -1 };
enum { LISTED_IDS_MAX = 1024 }; /* each ID costs a scan of all clients */

/* The criteria of CLIENT LIST or KILL. A string with NULL data, or a number that is 0, matches
 * every client. */
struct filter {
    struct call *call;
    int kind;
    int64_t id, age_min_s;
    struct bytes peer, local, user;
    bool spares_caller;
    int64_t count;
    struct buffer lines;
};

const char *endpoint_text(char out[static ENDPOINT_TEXT_MAX], struct endpoint endpoint)
{
    uint32_t address = endpoint.address;
    (void)snprintf(out, ENDPOINT_TEXT_MAX, "%u.%u.%u.%u:%u", address >> 24, address >> 16 & 255,
                   address >> 8 & 255, address & 255, endpoint.port);
    return out;
}

static const char *text_of(const struct client *client, enum client_text which)
{
    return client->texts[which] ? client->texts[which] : which == TEXT_USER ? "default" : "";
}

/* The time may come from another core, whose clock can be slightly ahead of this one's. */
static int64_t seconds_since(uint64_t then_ns)
{
    return (int64_t)((this_core.now_ns - MIN(then_ns, this_core.now_ns)) / NS_PER_S);
}

void client_describe(struct buffer *out, const struct client *client)
{
    static const char letters[] = "OSMPxbtRBceT";
    char peer[ENDPOINT_TEXT_MAX], local[ENDPOINT_TEXT_MAX], flags[sizeof letters] = "N";
    for (size_t bit = 0, count = 0; letters[bit]; bit++)
        if (LOAD_RELAXED(client->flags) >> bit & 1)
            flags[count++] = letters[bit];
    const struct command *command = LOAD_RELAXED(client->last_command);
    uint64_t input = LOAD_RELAXED(client->input_bytes), output = LOAD_RELAXED(client->output_bytes);
    buffer_printf(
        out, "id=%" PRIu64 " addr=%s laddr=%s fd=-1 name=%s age=%" PRId64 " idle=%" PRId64,
        client->id, endpoint_text(peer, client->peer), endpoint_text(local, client->local),
        text_of(client, TEXT_NAME), seconds_since(client->created_ns),
        seconds_since(LOAD_RELAXED(client->active_ns)));
    buffer_printf(out, " flags=%s db=%u sub=%u psub=%u ssub=%u multi=%d", flags,
                  LOAD_RELAXED(client->db), LOAD_RELAXED(client->channel_count),
                  LOAD_RELAXED(client->pattern_count), LOAD_RELAXED(client->shard_channel_count),
                  LOAD_RELAXED(client->queued_count));
    buffer_printf(out,
                  " qbuf=%" PRIu64 " qbuf-free=0 argv-mem=0 multi-mem=0 rbs=0 rbp=0 obl=0 oll=0"
                  " omem=%" PRIu64 " tot-mem=%" PRIu64 " events=%s",
                  input, output, sizeof *client + input + output, output ? "rw" : "r");
    buffer_printf(out, " cmd=%s user=", command ? command->name : "NULL");
    buffer_append_escaped(out, bytes_of(text_of(client, TEXT_USER)));
    buffer_printf(out, " redir=%" PRId64 " resp=%u lib-name=%s lib-ver=%s",
                  LOAD_RELAXED(client->redirected_to), LOAD_RELAXED(client->protocol),
                  text_of(client, TEXT_LIBRARY), text_of(client, TEXT_LIBRARY_VERSION));
}

static bool text_passes(struct bytes wanted, const char *text)
{
    return !wanted.data || bytes_equal(wanted, bytes_of(text));
}

static bool passes(const struct filter *filter, const struct client *client)
{
    char text[ENDPOINT_TEXT_MAX];
    uint32_t flags = LOAD_RELAXED(client->flags);
    return !(flags & CLIENT_CLOSING) && (!filter->id || (uint64_t)filter->id == client->id) &&
           (filter->kind == ANY_KIND || filter->kind == (int)(flags & KINDS)) &&
           seconds_since(client->created_ns) >= filter->age_min_s &&
           text_passes(filter->user, text_of(client, TEXT_USER)) &&
           (!filter->peer.data || text_passes(filter->peer, endpoint_text(text, client->peer))) &&
           (!filter->local.data || text_passes(filter->local, endpoint_text(text, client->local)));
}

static bool read_kind(struct call *call, size_t argument, int *kind)
{
    static const struct {
        const char *name;
        int kind;
    } kinds[] = {{"normal", 0},
                 {"slave", CLIENT_REPLICA},
                 {"replica", CLIENT_REPLICA},
                 {"master", CLIENT_PRIMARY},
                 {"pubsub", CLIENT_SUBSCRIBER}};
    for (size_t i = 0; i < ARRAY_COUNT(kinds); i++) {
        *kind = kinds[i].kind;
        if (call_option_is(call, argument, kinds[i].name))
            return true;
    }
    return call_error(call, "ERR Unknown client type '%.*s'",
                      BYTES_SHOWN(call->argv[argument], KIB));
}

static void list_client(struct client *client, void *context)
{
    struct filter *filter = context;
    if (passes(filter, client)) {
        client_describe(&filter->lines, client);
        buffer_append(&filter->lines, BYTES("\n"));
    }
}

static void run_list(struct call *call)
{
    struct filter filter = {.call = call, .kind = ANY_KIND};
    bool by_id = call->argc > 3 && call_option_is(call, 2, "id");
    bool by_kind = call->argc == 4 && call_option_is(call, 2, "type");
    if (by_kind ? !read_kind(call, 3, &filter.kind)
                : !by_id && call->argc > 2 && !call_syntax_error(call))
        return;
    if (call->argc > 3 + LISTED_IDS_MAX) {
        call_error(call, "ERR CLIENT LIST takes at most %d IDs", LISTED_IDS_MAX);
        return;
    }
    for (size_t i = 3; by_id && i < call->argc; i++) {
        if (!parse_integer(call->argv[i], &filter.id)) {
            buffer_free(&filter.lines);
            call_error(call, "ERR Invalid client ID");
            return;
        }
        if (filter.id)
            clients_visit(list_client, &filter);
    }
    if (!by_id)
        clients_visit(list_client, &filter);
    reply_verbatim(call->reply, &filter.lines);
}

static void run_info(struct call *call)
{
    struct buffer line = {0};
    client_describe(&line, call->client);
    buffer_append(&line, BYTES("\n"));
    reply_verbatim(call->reply, &line);
}

static void kill_client(struct client *client, void *context)
{
    struct filter *filter = context;
    bool is_caller = client == filter->call->client;
    if (!passes(filter, client) || (is_caller && filter->spares_caller))
        return;
    filter->count++;
    if (is_caller)
        client_close(client);
    else
        client_kill(client);
}

static bool check_user(struct call *call, struct bytes name)
{
    struct acl_user *user = acl_users_find(name);
    bool exists = user;
    acl_user_release(user);
    return exists || call_error(call, "ERR No such user '%.*s'", BYTES_SHOWN(name, KIB));
}

static bool read_criterion(struct call *call, size_t at, struct filter *filter)
{
    if (at + 1 == call->argc)
        return call_syntax_error(call);
    if (call_option_is(call, at, "id"))
        return call_integer_within(call, at + 1, 1, INT64_MAX,
                                   "ERR client-id should be greater than 0", &filter->id);
    if (call_option_is(call, at, "maxage"))
        return call_integer_within(call, at + 1, 1, INT64_MAX,
                                   "ERR maxage should be greater than 0", &filter->age_min_s);
    if (call_option_is(call, at, "type"))
        return read_kind(call, at + 1, &filter->kind);
    if (call_option_is(call, at, "skipme")) {
        filter->spares_caller = call_option_is(call, at + 1, "yes");
        return filter->spares_caller || call_option_is(call, at + 1, "no") ||
               call_syntax_error(call);
    }
    struct bytes *text = call_option_is(call, at, "addr")    ? &filter->peer
                         : call_option_is(call, at, "laddr") ? &filter->local
                         : call_option_is(call, at, "user")  ? &filter->user
                                                             : NULL;
    if (!text)
        return call_syntax_error(call);
    *text = call->argv[at + 1];
    return text != &filter->user || check_user(call, *text);
}

static void run_kill(struct call *call)
{
    bool by_address_alone = call->argc == 3;
    struct filter filter = {.call = call, .kind = ANY_KIND, .spares_caller = !by_address_alone};
    if (by_address_alone)
        filter.peer = call->argv[2];
    for (size_t i = 2; !by_address_alone && i < call->argc; i += 2)
        if (!read_criterion(call, i, &filter))
            return;
    clients_visit(kill_client, &filter);
    if (!by_address_alone)
        reply_integer(call->reply, filter.count);
    else if (filter.count)
        reply_ok(call->reply);
    else
        call_error(call, "ERR No such client");
}

enum { ANY_TIME = CMD_NO_SCRIPT | CMD_LOADING | CMD_STALE };

// clang-format off
static const struct command commands[] = {
    {.name = "client|info", .run = run_info, .arity = 2, .flags = ANY_TIME,
     .categories = ACL_CONNECTION,
     .tips = TIP_NONDETERMINISTIC,
     .syntax = "", .summary = "Describes this connection."},
    {.name = "client|list", .run = run_list, .arity = -2, .flags = ANY_TIME | CMD_ADMIN,
     .categories = ACL_CONNECTION,
     .tips = TIP_NONDETERMINISTIC,
     .syntax = "[TYPE NORMAL|MASTER|REPLICA|PUBSUB] [ID id [id ...]]",
     .summary = "Lists the client connections."},
    {.name = "client|kill", .run = run_kill, .arity = -3, .flags = ANY_TIME | CMD_ADMIN,
     .categories = ACL_CONNECTION,
     .syntax = "ip:port|[ID id] [TYPE type] [USER user] [ADDR ip:port] [LADDR ip:port] [SKIPME "
               "YES|NO] [MAXAGE seconds]",
     .summary = "Closes the client connections that match the filters."},
};
// clang-format on
REGISTER_COMMANDS(commands)
