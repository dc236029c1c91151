/* INFO, while other threads change what it reads. */
#include "core/runtime/stats/info.h"
#include "tests/unit/core/rig.h"

static const char *outcome = "old";
static bool is_running = true;

/* A job ends between the two lines. */
static void write_job(struct buffer *out)
{
    info_line(out, "job_outcome:%s", outcome);
    if (is_running) {
        outcome = "new";
        info_note_outcome();
        is_running = false;
    }
    info_line(out, "job_is_running:%d", is_running);
}
INFO_WRITER(job_writer, "modules", .write = write_job)

static void the_end_of_a_job_comes_with_its_own_outcome(void **state)
{
    (void)state;
    const char *reply = ask("INFO modules");
    assert_non_null(strstr(reply, "# Modules\r\njob_outcome:new\r\njob_is_running:0\r\n"));
    assert_null(strstr(reply, "old"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {RIG_TEST(the_end_of_a_job_comes_with_its_own_outcome)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
