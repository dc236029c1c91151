/* The server side of `mayflyctl keys hottest`, which counts key accesses for a while. */
#include "control/admin/key_choice.h"
#include "control/admin/values.h"
#include "core/base/memory.h"
#include "core/runtime/host.h"
#include "core/session/observe/hot_keys.h"

enum { SECONDS_MAX = 3600 };

struct hottest {
    struct job job;
    struct key_choice choice;
    uint64_t start_ns, length_ns;
};

static struct hottest *running; /* used only by the main thread */

static json_t *report(struct job *job, struct buffer *error)
{
    (void)error;
    struct hottest *hottest = (struct hottest *)job;
    if (host.monotonic_ns() - hottest->start_ns < hottest->length_ns)
        return JOB_PENDING;
    hot_keys_stop(HOT_ACCESSES);
    size_t count = (size_t)hottest->choice.limit;
    struct hot_key *keys = hot_keys_rank(HOT_ACCESSES, &count);
    if (!keys)
        return NULL;
    int64_t all_uses = hot_keys_total(HOT_ACCESSES);
    json_t *rows = json_array();
    for (const struct hot_key *key = keys; key < keys + count; key++)
        json_array_append_new(
            rows,
            json_pack("{s:I, s:I, s:o, s:o, s:i, s:o}", "uses", (json_int_t)key->amount, "per_s",
                      (json_int_t)key->amount / (json_int_t)(hottest->length_ns / NS_PER_S),
                      "share_percent", value_percent(key->amount, all_uses), "writes_percent",
                      value_percent(key->amount_of_writes, key->amount), "db", (int)key->db, "key",
                      kept_name_value(&key->name)));
    memory_free(MEMORY_BUFFERS, keys);
    return rows;
}

static int percent(const struct job *job)
{
    const struct hottest *hottest = (const struct hottest *)job;
    return (int)MIN(100 * (host.monotonic_ns() - hottest->start_ns) / hottest->length_ns, 100);
}

static void release(struct job *job)
{
    struct hottest *hottest = (struct hottest *)job;
    if (running == hottest) {
        hot_keys_clear(HOT_ACCESSES);
        running = NULL;
    }
    buffer_free(&hottest->choice.pattern);
}

static bool is_chosen(const void *choice, unsigned db, struct bytes name)
{
    return key_is_chosen(choice, db, name);
}

static json_t *handle_hottest(const json_t *request, struct buffer *error)
{
    static const struct job_kind kind = {
        .size = sizeof(struct hottest), .poll = report, .release = release, .pause_ms = 10};
    if (running) {
        buffer_printf(error, "another `keys hottest` is watching; try again when it has finished");
        return NULL;
    }
    struct hottest *hottest = job_new(&kind);
    int64_t seconds = 0;
    if (!hottest || !key_choice_read(&hottest->choice, request, error) ||
        !request_number(request, "seconds", 1, SECONDS_MAX, &seconds, error) ||
        !hot_keys_start(HOT_ACCESSES, &(struct hot_options){.sample_ratio = 1,
                                                            .is_chosen = is_chosen,
                                                            .context = &hottest->choice}))
        return NULL;
    running = hottest;
    hottest->start_ns = host.monotonic_ns();
    hottest->length_ns = (uint64_t)seconds * NS_PER_S;
    hottest->job.percent = percent;
    return JOB_PENDING;
}

static const struct admin_request requests[] = {{.name = "keys hottest", .handle = handle_hottest}};
REGISTER_ADMIN_REQUESTS(requests)
