/* Tests of what a replica is sent, of when it is dropped, and of how writers yield to it. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/durability/replication/backlog.h"
#include "core/durability/replication/pacing.h"
#include "tests/unit/core/rig.h"

static bool has_replica(void)
{
    return strstr(ask("INFO replication"), "connected_slaves:1");
}

static void connect_replica(struct peer *replica)
{
    peer_connect(replica);
    peer_send(replica, BYTES("PSYNC ? -1\r\n"));
    rig_run_for_ms(10);
    assert_non_null(strstr(ask("INFO replication"), "state=online"));
}

static void set_value(int length)
{
    struct peer writer;
    struct buffer request = {0};
    buffer_printf(&request, "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$%d\r\n%0*d\r\n", length, length, 1);
    peer_connect(&writer);
    peer_send(&writer, buffer_bytes(&request));
    peer_close(&writer);
    buffer_free(&request);
}

static void test_large_writes_do_not_count_against_the_limit(void **state)
{
    (void)state;
    struct peer replica;
    rig_set("client-output-buffer-limit", "replica 1mb 0 0");
    rig_set("repl-backlog-size", "64kb");
    connect_replica(&replica);
    replica.hoards = true;
    set_value(8 * MIB);
    set_value(2 * MIB);
    rig_run_for_ms(200);
    assert_true(has_replica());
    set_value(2 * MIB);
    rig_run_for_ms(200);
    assert_false(has_replica());
    peer_close(&replica);
}

static void test_a_replica_that_would_be_dropped_does_not_resume(void **state)
{
    (void)state;
    struct peer replica;
    struct buffer request = {0};
    struct journal_reader slow = {0};
    rig_set("client-output-buffer-limit", "replica 1mb 0 0");
    rig_set("repl-backlog-size", "64kb");
    connect_replica(&replica);
    peer_close(&replica);
    struct backlog_state left = backlog_state();
    assert_true(journal_open(replica_journal, &slow, left.end));
    for (int i = 0; i < 20; i++)
        set_value(100 * KIB);
    buffer_printf(&request, "PSYNC %s %" PRIu64 "\r\n", left.id, left.end + 1);
    peer_connect(&replica);
    peer_send(&replica, buffer_bytes(&request));
    rig_run_for_ms(10);
    assert_non_null(strstr(buffer_string(&replica.received), "+FULLRESYNC"));
    assert_true(has_replica());
    journal_close(&slow);
    peer_close(&replica);
    buffer_free(&request);
}

static void test_writes_yield_only_while_the_feed_is_the_bottleneck(void **state)
{
    (void)state;
    struct pacing pacing = {0};
    assert_false(pacing_step(&pacing, 100 * MIB, true));
    assert_false(pacing_step(&pacing, 50 * MIB, true));
    assert_true(pacing_step(&pacing, 70 * MIB, true));
    struct peer writer;
    peer_connect(&writer);
    peer_send(&writer, BYTES("GET k\r\nSET k 1\r\n"));
    assert_string_equal(buffer_string(&writer.received), "$-1\r\n");
    for (int steps = 0; pacing_step(&pacing, 80 * MIB, false); steps++)
        assert_true(steps < 3);
    rig_turn();
    assert_string_equal(buffer_string(&writer.received), "$-1\r\n+OK\r\n");
    assert_false(pacing_step(&pacing, 79 * MIB, true));
    peer_close(&writer);
}

/* A primary with a replica leaves a file that would make the next test's server wait for it. */
static int stop_and_forget(void **state)
{
    int result = rig_tear_down(state);
    unlink("replication.state");
    return result;
}

#define FEED_TEST(name) cmocka_unit_test_setup_teardown(name, rig_set_up, stop_and_forget)

int main(void)
{
    const struct CMUnitTest tests[] = {
        FEED_TEST(test_large_writes_do_not_count_against_the_limit),
        FEED_TEST(test_a_replica_that_would_be_dropped_does_not_resume),
        FEED_TEST(test_writes_yield_only_while_the_feed_is_the_bottleneck),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
