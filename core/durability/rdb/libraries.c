#include "core/durability/rdb/libraries.h"

#include "core/durability/rdb/writer.h"
#include "core/store/rdb/input.h"

static void put_library(struct bytes source, void *out)
{
    rdb_put_byte(out, RDB_FUNCTION);
    rdb_put_string(&(struct rdb_writer){.out = out}, source);
}

void rdb_put_libraries(struct buffer *out)
{
    functions_each_source(put_library, out);
}

/* Concatenates the decoded sources in `texts`, and stores their lengths in `sources`. Returns an
 * error reply, or NULL. */
static const char *expand(struct bytes records, struct buffer *texts, struct buffer *sources)
{
    struct rdb_input input = rdb_input_of(records);
    struct rdb_scratch scratch = {0};
    const char *fault = NULL;
    while (input.at < input.end && !fault) {
        unsigned code = rdb_take_byte(&input);
        struct bytes source = rdb_take_string(&input, &scratch);
        buffer_append(texts, source);
        buffer_append(sources, (struct bytes){(const char *)&source, sizeof source});
        if (code == RDB_EARLY_FUNCTION)
            fault = "ERR Pre-GA function format not supported";
        else if (code != RDB_FUNCTION)
            fault = "ERR given type is not a function";
        else if (texts->failed || sources->failed || input.fault == rdb_has_no_memory)
            fault = "OOM there is no memory for the libraries";
        else if (input.fault)
            fault = "ERR Failed loading library payload";
    }
    buffer_free(&scratch.expanded);
    return fault;
}

bool rdb_install_libraries(struct call *call, struct bytes records, enum functions_policy policy,
                           struct buffer *error)
{
    struct buffer texts = {0}, list = {0};
    const char *fault = expand(records, &texts, &list), *at = buffer_bytes(&texts).data;
    struct bytes *sources = (void *)list.data;
    size_t count = fault ? 0 : list.length / sizeof *sources;
    for (size_t i = 0; i < count; at += sources[i++].length)
        sources[i].data = at;
    if (fault)
        buffer_printf(error, "%s", fault);
    bool is_installed = !fault && functions_install(call, sources, count, policy, error);
    buffer_free(&texts);
    buffer_free(&list);
    return is_installed;
}
