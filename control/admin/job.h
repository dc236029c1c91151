/* Admin requests that take long, because they survey the keys. Such a request is answered with
 * {"job": n, "percent": p}, and {"request": "job", "job": n} with the same again until the result
 * is there. One job runs at a time, and goes on if its client leaves. */
#pragma once

#include "control/admin/admin.h"
#include "core/keyspace/survey.h"

/* Called when a survey has finished. Returns the result, or else job_start's answer. */
typedef json_t *job_step(struct buffer *error);

/* False, with the cause in `error`, while another job runs. Ask before touching a job's state. */
MUST_CHECK bool job_may_start(struct buffer *error);
json_t *job_start(key_walk_visitor *visit, job_step *then);

/* A request's number, which mayflyctl sends as text. `value` stays as it is if none is given. */
MUST_CHECK bool request_number(const json_t *request, const char *name, int64_t min, int64_t max,
                               int64_t *value, struct buffer *error);
