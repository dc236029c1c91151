/* Runs one of the server's own commands for the operator, so that CONFIG SET, SAVE, REPLICAOF and
 * the like are written once. The first core that is free takes it, as a client without a stream.
 *
 *     {"request": "run", "words": ["script", "kill"]}   answers with the reply's text
 *     {"request": "info", "section": "replication"}     answers with an object of INFO's fields
 */
#include "control/admin/job.h"
#include "control/admin/values.h"
#include "core/base/memory.h"
#include "core/durability/snapshot/walk.h"
#include "core/engine/client/client.h"
#include "core/engine/command/dispatch.h"
#include "core/runtime/core.h"
#include "core/store/keyspace/lockset.h"

#define RETRY_NS NS_PER_MS

struct operation {
    struct job job;
    struct core_job core_job;
    json_t *words; /* owns the bytes that argv points to */
    size_t argc;
    struct bytes *argv;
    json_t *(*convert)(struct bytes text);
    const struct core *owner;
    bool is_done;
    /* Only the core in `owner` may use these fields until is_done is set. */
    struct client *client;
    struct reply reply;
    struct lockset locks;
};

static bool claim_operation(struct operation *operation)
{
    const struct core *owner = NULL;
    return __atomic_compare_exchange_n(&operation->owner, &owner, &this_core, false,
                                       __ATOMIC_RELAXED, __ATOMIC_RELAXED) ||
           owner == &this_core;
}

static enum call_outcome dispatch(struct operation *operation)
{
    operation->reply.protocol = 2;
    struct call call = {.client = operation->client,
                        .command = command_find(operation->argc, operation->argv),
                        .argc = operation->argc,
                        .argv = operation->argv,
                        .reply = &operation->reply,
                        .locks = &operation->locks,
                        .now_ms = this_core.unix_ms};
    return call_dispatch(&call);
}

static uint64_t try_command(struct core_job *core_job)
{
    struct operation *operation = CONTAINER_OF(core_job, struct operation, core_job);
    if (!claim_operation(operation))
        return NEVER_NS;
    if (!operation->client && (operation->client = client_new(NULL))) {
        client_hold(operation->client); /* the command may close the client */
        client_set_flags(operation->client, CLIENT_OPERATOR, true);
    }
    if (!operation->client)
        operation->reply.text.failed = true;
    else if (dispatch(operation) != CALL_DONE)
        return this_core.now_ns + RETRY_NS;
    STORE_RELEASE(operation->is_done, true);
    return NEVER_NS;
}

static void leave(struct core_job *core_job)
{
    struct operation *operation = CONTAINER_OF(core_job, struct operation, core_job);
    if (LOAD_RELAXED(operation->owner) != &this_core || !operation->client)
        return;
    client_close(operation->client);
    client_release(operation->client);
    lockset_free(&operation->locks);
}

static json_t *convert_line(struct bytes text)
{
    struct bytes line = bytes_take_before(&text, BYTES("\r\n"));
    return line.length ? value_text((struct bytes){line.data + 1, line.length - 1})
                       : json_string("OK");
}

static json_t *convert_fields(struct bytes text)
{
    json_t *fields = json_object();
    while (text.length) {
        struct bytes line = bytes_take_before(&text, BYTES("\r\n"));
        const char *colon = memchr(line.data, ':', line.length);
        size_t length = colon ? (size_t)(colon - line.data) : 0;
        if (colon)
            json_object_setn_new(fields, line.data, length,
                                 value_text((struct bytes){colon + 1, line.length - length - 1}));
    }
    return fields;
}

static json_t *poll_reply(struct job *job, struct buffer *error)
{
    struct operation *operation = (struct operation *)job;
    if (!LOAD_ACQUIRE(operation->is_done))
        return JOB_PENDING;
    struct bytes text = buffer_bytes(&operation->reply.text);
    if (reply_has_failed(&operation->reply))
        return NULL;
    if (text.data[0] != '-' || !text.length)
        return operation->convert(text);
    size_t skipped = bytes_start_with(text, BYTES("-ERR ")) ? strlen("-ERR ") : 1;
    struct bytes line = bytes_take_before(&text, BYTES("\r\n"));
    buffer_append(error, (struct bytes){line.data + skipped, line.length - skipped});
    return NULL;
}

static void release(struct job *job)
{
    struct operation *operation = (struct operation *)job;
    reply_free(&operation->reply);
    json_decref(operation->words);
    memory_free(MEMORY_BUFFERS, operation->argv);
}

static int percent_of_snapshot(const struct job *job)
{
    (void)job;
    return walk_percent();
}

/* Whether this is one of the commands that mayflyctl uses. Other commands may need a stream, or
 * reply with aggregate types. */
static bool is_offered(size_t argc, const struct bytes *argv)
{
    static const char *const names[] = {"config|set",  "config|rewrite", "info",     "save",
                                        "bgsave",      "replicaof",      "failover", "shutdown",
                                        "script|kill", "function|kill"};
    const struct command *command = argc ? command_find(argc, argv) : NULL;
    for (size_t i = 0; command && i < ARRAY_COUNT(names); i++)
        if (strcmp(command->name, names[i]) == 0)
            return true;
    return false;
}

/* Starts the command in `words`, and takes ownership of that array. */
static json_t *start(json_t *words, json_t *(*convert)(struct bytes text), struct buffer *error)
{
    static const struct job_kind kind = {.size = sizeof(struct operation),
                                         .poll = poll_reply,
                                         .release = release,
                                         .polls_while_cores_work = true};
    struct operation *operation = job_new(&kind);
    if (!operation) {
        json_decref(words);
        return NULL;
    }
    operation->words = words;
    operation->convert = convert;
    operation->argv =
        memory_zalloc(MEMORY_BUFFERS, (json_array_size(words) + 1) * sizeof(struct bytes));
    if (!operation->argv)
        return NULL;
    for (const char *word; (word = json_string_value(json_array_get(words, operation->argc)));)
        operation->argv[operation->argc++] = bytes_of(word);
    if (!is_offered(operation->argc, operation->argv)) {
        buffer_printf(error, "the admin socket does not run that command");
        return NULL;
    }
    operation->job.stops_server = bytes_is(operation->argv[0], "shutdown");
    if (operation->job.stops_server || bytes_is(operation->argv[0], "save"))
        operation->job.percent = percent_of_snapshot;
    operation->core_job = (struct core_job){.step = try_command, .leave = leave};
    return job_start_on_cores(&operation->job, &operation->core_job);
}

static json_t *handle_run(const json_t *request, struct buffer *error)
{
    return start(json_incref(json_object_get(request, "words")), convert_line, error);
}

static json_t *handle_info(const json_t *request, struct buffer *error)
{
    return start(json_pack("[s,s]", "info", request_text(request, "section", "default").data),
                 convert_fields, error);
}

static const struct admin_request requests[] = {{.name = "run", .handle = handle_run},
                                                {.name = "info", .handle = handle_info}};
REGISTER_ADMIN_REQUESTS(requests)
