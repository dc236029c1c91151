/* Admin requests that are not answered at once. The main thread looks at each job now and then,
 * and serves other requests in between; the cores do their part of it as an errand.
 *
 *     struct census { struct job job; struct errand errand; ... };
 *     static const struct job_kind kind = {sizeof(struct census), poll, release};
 *
 *     struct census *census = job_new(&kind);       in a request's handler
 *     ...
 *     job_start_on_cores(&census->job, &census->errand);
 *     return JOB_PENDING;
 *
 * Before its answer a job's client may get lines of {"progress": percent or null}, which also show
 * that the server lives, and of {"part": ...}. If the client leaves, the errand is cancelled. */
#pragma once

#include "control/admin/admin.h"
#include "core/store/keyspace/key_scan.h"

#define JOB_PENDING json_null()

struct job;
struct evbuffer;

struct job_kind {
    size_t size; /* of the record that starts with the job */
    /* Answers as a handler does, or with JOB_PENDING. It is not called while the client has yet to
     * read earlier lines. */
    json_t *(*poll)(struct job *job, struct buffer *error);
    /* Optional: frees what the record holds, once no core uses it. */
    void (*release)(struct job *job);
    bool polls_while_cores_work; /* otherwise `poll` waits for its end */
    unsigned pause_ms;           /* between polls, if they can be rare */
};

struct job {
    const struct job_kind *kind;
    bool is_asked_to_end;                  /* the client has shut its side, and still reads */
    bool stops_server;                     /* so the server's stopping is its success */
    int (*percent)(const struct job *job); /* optional; negative if unknown */

    /* The rest belongs to job.c and admin.c. */
    struct core_job *core_job;
    struct evbuffer *output; /* NULL once the client is done with it */
    uint64_t spoke_ns;
    struct cds_list_head in_retired;
};

/* A zeroed record, which lasts until after the answer. NULL if memory has run out. */
MUST_CHECK void *job_new(const struct job_kind *kind);
/* Each returns JOB_PENDING. A job has one errand at a time; a survey's visitor gets the job. */
json_t *job_start_on_cores(struct job *job, struct core_job *core_job);
json_t *job_start_key_scan(struct job *job, struct key_scan *key_scan, key_scan_visitor *visit);

/* Each releases `part`, and is false if memory has run out. `raw` follows the line as it is, which
 * gives its length as "raw_bytes". */
MUST_CHECK bool job_send_part(struct job *job, json_t *part);
MUST_CHECK bool job_send_raw_part(struct job *job, json_t *part, struct bytes raw);

/* ---- For admin.c. */

/* The job that the last handler has made, if any, only once. */
struct job *job_take_new(void);
json_t *job_poll(struct job *job, struct buffer *error);
void job_retire(struct job *job);
/* Frees the retired jobs that the cores have left. False while there are others. */
bool jobs_sweep(void);
/* Releases `line`. False if memory has run out. */
MUST_CHECK bool admin_write_line(struct evbuffer *output, json_t *line);
