#include "control/admin/job.h"

#include <inttypes.h>

#include "core/base/number.h"

static json_int_t job_number;
static job_step *next_step;

static json_t *progress(void)
{
    return json_pack("{s:I,s:i}", "job", job_number, "percent", (int)survey_progress());
}

bool job_may_start(struct buffer *error)
{
    if (survey_progress() == 100)
        return true;
    buffer_printf(error, "another survey of the keys is running; try again when it has finished");
    return false;
}

json_t *job_start(key_walk_visitor *visit, job_step *then)
{
    job_number++;
    next_step = then;
    survey_start(visit);
    return progress();
}

static json_t *handle_job(const json_t *request, struct buffer *error)
{
    if (!next_step || json_integer_value(json_object_get(request, "job")) != job_number) {
        buffer_printf(error, "that job is over, or another has taken its place");
        return NULL;
    }
    if (survey_progress() < 100)
        return progress();
    job_step *step = next_step;
    next_step = NULL;
    return step(error);
}

static const struct admin_request requests[] = {{"job", handle_job}};
REGISTER_ADMIN_REQUESTS(requests)

bool request_number(const json_t *request, const char *name, int64_t min, int64_t max,
                    int64_t *value, struct buffer *error)
{
    const char *text = json_string_value(json_object_get(request, name));
    if ((!text || parse_integer(bytes_of(text), value)) && *value >= min && *value <= max)
        return true;
    buffer_printf(error, "--%s takes a whole number from %" PRId64 " to %" PRId64, name, min, max);
    return false;
}
