/* The server side of `mayflyctl expiry spread`, which shortens each matching key's TTL by a random
 * amount within a window. */
#include "control/admin/job.h"
#include "control/admin/values.h"
#include "core/base/glob.h"
#include "core/base/memory.h"
#include "core/runtime/core.h"
#include "core/services/stampede/lifetime.h"
#include "core/store/expiry/expiry.h"

enum { SECONDS = 1 << 17 }; /* expiry times are counted modulo this: about 36 hours */

struct expiry_counts {
    uint32_t before[SECONDS], after[SECONDS];
};

struct spread {
    struct job job;
    struct key_scan key_scan;
    struct buffer pattern;
    int64_t window_s, db;
    bool is_dry_run;
    struct expiry_counts *counts; /* one per core */
};

static void release(struct job *job)
{
    struct spread *spread = (struct spread *)job;
    buffer_free(&spread->pattern);
    memory_free(MEMORY_BUFFERS, spread->counts);
}

static void spread_key(struct key *key, void *context)
{
    struct spread *spread = context;
    int64_t deadline_ms = item_deadline_ms(key->item);
    if (!deadline_ms || (spread->db >= 0 && spread->db != key->db) || !expiry_may_remove() ||
        !glob_match(buffer_bytes(&spread->pattern), key->name))
        return;
    int64_t room_ms = MIN(spread->window_s * 1000, deadline_ms - this_core.unix_ms);
    int64_t shift_ms = (int64_t)random_below(&this_core.random, (uint64_t)room_ms + 1);
    if (!spread->is_dry_run && !lifetime_shorten(key, shift_ms))
        return;
    spread->counts[core_index()].before[deadline_ms / 1000 % SECONDS]++;
    spread->counts[core_index()].after[(deadline_ms - shift_ms) / 1000 % SECONDS]++;
}

static json_t *report(struct job *job, struct buffer *error)
{
    struct spread *spread = (struct spread *)job;
    (void)error;
    json_int_t keys = 0, peak_before = 0, peak_after = 0;
    for (size_t second = 0; second < SECONDS; second++) {
        json_int_t before = 0, after = 0;
        for (unsigned core = 0; core < core_count; core++) {
            before += spread->counts[core].before[second];
            after += spread->counts[core].after[second];
        }
        keys += before;
        peak_before = MAX(peak_before, before);
        peak_after = MAX(peak_after, after);
    }
    return json_pack("{s:b,s:I,s:I,s:I}", "dry_run", spread->is_dry_run, "keys", keys,
                     "peak_per_s_before", peak_before, "peak_per_s_after", peak_after);
}

static json_t *handle_spread(const json_t *request, struct buffer *error)
{
    static const struct job_kind kind = {
        .size = sizeof(struct spread), .poll = report, .release = release};
    struct spread *spread = job_new(&kind);
    if (!spread || !request_number(request, "window", 1, INT32_MAX, &spread->window_s, error) ||
        !request_database(request, &spread->db, error))
        return NULL;
    if (!expiry_may_remove()) {
        buffer_printf(error, "this server is a replica, is paused or is still loading");
        return NULL;
    }
    spread->is_dry_run = json_is_true(json_object_get(request, "dry-run"));
    spread->counts = memory_zalloc(MEMORY_BUFFERS, core_count * sizeof(struct expiry_counts));
    buffer_append(&spread->pattern, request_text(request, "pattern", ""));
    if (!spread->counts || spread->pattern.failed)
        return NULL;
    return job_start_key_scan(&spread->job, &spread->key_scan, spread_key);
}

static const struct admin_request requests[] = {{.name = "expiry spread", .handle = handle_spread}};
REGISTER_ADMIN_REQUESTS(requests)
