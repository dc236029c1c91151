/* Runs one of the server's own commands for the operator, so that CONFIG SET, SAVE, REPLICAOF and
 * the like are written once. The first core that is free takes it, as a client without a stream.
 *
 *     {"request": "run", "words": ["script", "kill"]}   answers with the reply's text
 *     {"request": "info", "section": "replication"}     answers with an object of INFO's fields
 *     {"request": "pipeline", "lines": ["type k", ...]} sends the RESP2 replies as one raw part
 *
 * A pipeline's lines are quoted as inline commands are, so their words may be binary.
 */
#include "control/admin/job.h"
#include "control/admin/values.h"
#include "core/base/words.h"
#include "core/durability/snapshot/walk.h"
#include "core/engine/client/client.h"
#include "core/engine/command/dispatch.h"
#include "core/runtime/core.h"
#include "core/store/keyspace/lockset.h"

#define RETRY_NS NS_PER_MS
enum { COMMANDS_PER_STEP = 64 };

struct operation {
    struct job job;
    struct core_job core_job;
    struct buffer text;                    /* the bytes that the words point to; it never moves */
    struct buffer words;                   /* a struct bytes for each word of each command */
    struct buffer argcs;                   /* a size_t for each command */
    json_t *(*convert)(struct bytes text); /* NULL for a pipeline */
    const struct core *owner;
    bool is_done;
    /* Only the core in `owner` may use these fields until is_done is set. */
    size_t next_command, next_word;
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

static bool has_commands_left(const struct operation *operation)
{
    return operation->next_command < operation->argcs.length / sizeof(size_t) &&
           !reply_has_failed(&operation->reply);
}

/* Runs the next command. Returns false if it has to wait. */
static bool dispatch_next(struct operation *operation)
{
    size_t argc = ((const size_t *)(void *)operation->argcs.data)[operation->next_command];
    struct bytes *argv = (struct bytes *)(void *)operation->words.data + operation->next_word;
    struct call call = {.client = operation->client,
                        .command = command_find(argc, argv),
                        .argc = argc,
                        .argv = argv,
                        .reply = &operation->reply,
                        .locks = &operation->locks,
                        .now_ms = this_core.unix_ms,
                        .db = operation->client->db};
    if (call_dispatch(&call) != CALL_DONE)
        return false;
    operation->next_command++;
    operation->next_word += argc;
    return true;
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
    for (size_t i = 0; has_commands_left(operation); i++) {
        if (i == COMMANDS_PER_STEP)
            return this_core.now_ns;
        if (!dispatch_next(operation))
            return this_core.now_ns + RETRY_NS;
    }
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
    if (!operation->convert)
        return job_send_raw_part(job, json_true(), text) ? json_true() : NULL;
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
    buffer_free(&operation->text);
    buffer_free(&operation->words);
    buffer_free(&operation->argcs);
}

static int percent_of_snapshot(const struct job *job)
{
    (void)job;
    return walk_percent();
}

static bool is_listed(const struct command *command, const char *const *names)
{
    for (; *names; names++)
        if (strcmp(command->name, *names) == 0)
            return true;
    return false;
}

/* Whether this is one of the commands that mayflyctl uses. Other commands may need a stream. Only a
 * pipeline can carry every kind of reply, and it may also read keys. */
static bool is_offered(const struct operation *operation, const struct command *command)
{
    static const char *const always[] = {"config|set",  "config|rewrite", "info",     "save",
                                         "bgsave",      "replicaof",      "failover", "shutdown",
                                         "script|kill", "function|kill",  NULL};
    static const char *const in_pipeline[] = {"select",
                                              "scan",
                                              "config|get",
                                              "command|list",
                                              "acl|list",
                                              "acl|setuser",
                                              "acl|deluser",
                                              "acl|save",
                                              "client|list",
                                              "client|kill",
                                              "client|unpause",
                                              "client|pause",
                                              "function|list",
                                              "client|no-touch",
                                              "script|load",
                                              "pubsub|numsub",
                                              NULL};
    return is_listed(command, always) ||
           (!operation->convert &&
            (is_listed(command, in_pipeline) ||
             (command->flags & CMD_READONLY && !(command->flags & CMD_BLOCKING))));
}

static bool add_command(struct operation *operation, struct bytes line, struct buffer *error)
{
    struct buffer *text = &operation->text;
    struct bytes word;
    size_t argc = 0, start = operation->words.length;
    enum word_result found;
    while ((found = words_next(&line, text->data + text->length, &word.length)) == WORD_FOUND) {
        word.data = text->data + text->length;
        text->length += word.length;
        buffer_append(&operation->words, (struct bytes){(const char *)&word, sizeof word});
        argc++;
    }
    buffer_append(&operation->argcs, (struct bytes){(const char *)&argc, sizeof argc});
    if (operation->words.failed || operation->argcs.failed)
        return false;
    const struct command *command =
        argc && found == WORD_END
            ? command_find(argc, (const struct bytes *)(void *)(operation->words.data + start))
            : NULL;
    if (!command || !is_offered(operation, command)) {
        buffer_printf(error, "the admin socket does not run that command");
        return false;
    }
    operation->job.stops_server |= strcmp(command->name, "shutdown") == 0;
    if (operation->job.stops_server || strcmp(command->name, "save") == 0)
        operation->job.percent = percent_of_snapshot;
    return true;
}

static json_t *start_lines(const json_t *lines, json_t *(*convert)(struct bytes text),
                           struct buffer *error)
{
    static const struct job_kind kind = {.size = sizeof(struct operation),
                                         .poll = poll_reply,
                                         .release = release,
                                         .polls_while_cores_work = true};
    struct operation *operation = job_new(&kind);
    size_t length = 0;
    for (size_t i = 0; i < json_array_size(lines); i++)
        length += value_bytes(json_array_get(lines, i)).length;
    if (!operation || !buffer_reserve(&operation->text, length))
        return NULL;
    operation->convert = convert;
    operation->reply = (struct reply){.protocol = 2, .copies_blobs = true};
    for (size_t i = 0; i < json_array_size(lines); i++)
        if (!add_command(operation, value_bytes(json_array_get(lines, i)), error))
            return NULL;
    operation->core_job = (struct core_job){.step = try_command, .leave = leave};
    return job_start_on_cores(&operation->job, &operation->core_job);
}

/* Starts the command in `words`, and releases that array. */
static json_t *start(json_t *words, json_t *(*convert)(struct bytes text), struct buffer *error)
{
    struct buffer line = {0};
    for (size_t i = 0; json_is_string(json_array_get(words, i)); i++) {
        words_append_quoted(&line, value_bytes(json_array_get(words, i)));
        buffer_append(&line, BYTES(" "));
    }
    json_t *lines = line.failed ? NULL : json_pack("[s]", buffer_string(&line));
    json_t *result = lines ? start_lines(lines, convert, error) : NULL;
    json_decref(lines);
    json_decref(words);
    buffer_free(&line);
    return result;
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

static json_t *handle_pipeline(const json_t *request, struct buffer *error)
{
    return start_lines(json_object_get(request, "lines"), NULL, error);
}

static const struct admin_request requests[] = {{.name = "run", .handle = handle_run},
                                                {.name = "info", .handle = handle_info},
                                                {.name = "pipeline", .handle = handle_pipeline}};
REGISTER_ADMIN_REQUESTS(requests)
