#include "control/admin/job.h"

#include <event2/buffer.h>

#include "core/base/memory.h"
#include "core/runtime/host.h"
#include "core/runtime/thread.h"

#define PROGRESS_INTERVAL_NS (100 * NS_PER_MS)

static CDS_LIST_HEAD(retired);
static struct job *newest;

static int add_output(const char *text, size_t length, void *output)
{
    return evbuffer_add(output, text, length);
}

bool admin_write_line(struct evbuffer *output, json_t *line)
{
    enum { STYLE = JSON_COMPACT | JSON_REAL_PRECISION(12) };
    bool written = line && json_dump_callback(line, add_output, output, STYLE) == 0 &&
                   evbuffer_add(output, "\n", 1) == 0;
    json_decref(line);
    return written;
}

void *job_new(const struct job_kind *kind)
{
    assert(on_main_thread());
    newest = memory_zalloc(MEMORY_BUFFERS, kind->size);
    if (newest)
        *newest = (struct job){.kind = kind, .progress_sent_ns = host.monotonic_ns()};
    return newest;
}

struct job *job_take_new(void)
{
    struct job *job = newest;
    newest = NULL;
    return job;
}

json_t *job_start_on_cores(struct job *job, struct core_job *core_job)
{
    core_job_start(job->core_job = core_job);
    return JOB_PENDING;
}

static int percent_of_key_scan(const struct job *job)
{
    return key_scan_percent(CONTAINER_OF(job->core_job, struct key_scan, core_job));
}

json_t *job_start_key_scan(struct job *job, struct key_scan *key_scan, key_scan_visitor *visit)
{
    job->core_job = &key_scan->core_job;
    job->percent = percent_of_key_scan;
    key_scan_start(key_scan, visit, job);
    return JOB_PENDING;
}

bool job_send_part(struct job *job, json_t *part)
{
    return admin_write_line(job->output, json_pack("{s:o}", "part", part));
}

bool job_send_raw_part(struct job *job, json_t *part, struct bytes raw)
{
    return admin_write_line(job->output, json_pack("{s:o,s:I}", "part", part, "raw_bytes",
                                                   (json_int_t)raw.length)) &&
           evbuffer_add(job->output, raw.data, raw.length) == 0;
}

static bool is_with_cores(const struct job *job)
{
    return job->core_job && !core_job_is_finished(job->core_job);
}

json_t *job_poll(struct job *job, struct buffer *error)
{
    json_t *result = is_with_cores(job) && !job->kind->polls_while_cores_work
                         ? JOB_PENDING
                         : job->kind->poll(job, error);
    uint64_t now_ns = host.monotonic_ns();
    if (result != JOB_PENDING || now_ns - job->progress_sent_ns < PROGRESS_INTERVAL_NS)
        return result;
    job->progress_sent_ns = now_ns;
    int percent = job->percent ? job->percent(job) : -1;
    json_t *line =
        json_pack("{s:o}", "progress", percent < 0 ? json_null() : json_integer(percent));
    return admin_write_line(job->output, line) ? JOB_PENDING : NULL;
}

void job_retire(struct job *job)
{
    job->output = NULL;
    if (job->core_job)
        core_job_cancel(job->core_job);
    cds_list_add(&job->in_retired, &retired);
}

bool jobs_sweep(void)
{
    assert(on_main_thread());
    struct job *job, *next;
    cds_list_for_each_entry_safe (job, next, &retired, in_retired) {
        if (is_with_cores(job))
            continue;
        cds_list_del(&job->in_retired);
        if (job->kind->release)
            job->kind->release(job);
        memory_free(MEMORY_BUFFERS, job);
    }
    return cds_list_empty(&retired);
}
