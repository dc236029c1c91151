/* Admin requests that take time. The main thread polls each job, and serves other requests in
 * between. The polling cores do their part as a per-core job (struct core_job).
 *
 *     struct listing { struct job job; struct core_job core_job; ... };
 *     static const struct job_kind kind = {.size = sizeof(struct listing), .poll = report};
 *
 *     struct listing *listing = job_new(&kind);       in a request's handler
 *     ...
 *     return job_start_on_cores(&listing->job, &listing->core_job);
 *
 * Before the answer, the client may receive {"part": ...} lines, and {"progress": percent or null}
 * lines, which also serve as keepalives. If the client disconnects, the job is cancelled. */
#pragma once

#include "control/admin/admin.h"
#include "core/store/keyspace/key_scan.h"

#define JOB_PENDING json_null()

struct job;
struct evbuffer;

struct job_kind {
    size_t size; /* of the struct whose first member is the job */
    /* Returns a result as a request handler does, or JOB_PENDING. It is not called while the client
     * has earlier lines left to read. */
    json_t *(*poll)(struct job *job, struct buffer *error);
    /* Optional. Frees what the job holds, once no core uses it. */
    void (*release)(struct job *job);
    bool polls_while_cores_work; /* if false, `poll` waits until the cores have finished */
    unsigned pause_ms;           /* the minimum time between polls */
};

struct job {
    const struct job_kind *kind;
    bool is_asked_to_end;                  /* the client has stopped sending, but still reads */
    bool stops_server;                     /* the job succeeds when the server stops */
    int (*percent)(const struct job *job); /* optional progress; negative if unknown */

    /* The remaining fields are private to job.c and admin.c. */
    struct core_job *core_job;
    struct evbuffer *output; /* NULL once the job is retired */
    uint64_t progress_sent_ns;
    struct cds_list_head in_retired;
};

/* Allocates a zeroed job, which lives until after its answer. Returns NULL if out of memory. */
MUST_CHECK void *job_new(const struct job_kind *kind);
/* These start work on every core, and return JOB_PENDING. A job runs one per-core job at a time. A
 * key scan's visitor receives the job as its context. */
json_t *job_start_on_cores(struct job *job, struct core_job *core_job);
json_t *job_start_key_scan(struct job *job, struct key_scan *key_scan, key_scan_visitor *visit);

/* These send a partial result and release `part`. They return false if out of memory. `raw` follows
 * the line unencoded, and the line gives its length as "raw_bytes". */
MUST_CHECK bool job_send_part(struct job *job, json_t *part);
MUST_CHECK bool job_send_raw_part(struct job *job, json_t *part, struct bytes raw);

/* ---- For admin.c. */

/* Returns the job that the last handler created, or NULL. Each job is returned only once. */
struct job *job_take_new(void);
json_t *job_poll(struct job *job, struct buffer *error);
void job_retire(struct job *job);
/* Frees the retired jobs that no core still uses. Returns true if none remain. */
bool jobs_sweep(void);
/* Writes `line` as one line of JSON and releases it. Returns false if out of memory. */
MUST_CHECK bool admin_write_line(struct evbuffer *output, json_t *line);
