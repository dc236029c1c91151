/* Tests the expiry of hash fields with a simulated clock: what is announced, what is logged, and
 * how much work is done at a time. */
#include <stdio.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/engine/client/client.h"
#include "core/store/expiry/expiry.h"
#include "core/store/keyspace/change.h"
#include "tests/unit/core/rig.h"

static struct buffer events, logged;
static struct client *last_writer;

static void note_event(const struct change *change)
{
    if (event_is_change(change->class))
        buffer_printf(&events, "%s ", change->event);
    last_writer = change->client ? change->client : last_writer;
}

/* Renders the log as words, with a bar before each command. No word in these tests contains a line
 * break. */
static void note_record(struct log_record *record)
{
    const char *end = record->text.data + record->text.length;
    for (const char *line = record->text.data, *stop; line < end; line = stop + 2) {
        stop = memchr(line, '\r', (size_t)(end - line));
        if (*line != '$')
            buffer_printf(&logged, "%.*s ", *line == '*' ? 1 : (int)(stop - line),
                          *line == '*' ? "|" : line);
    }
}

CHANGE_LISTENER(LISTENER_FOR_TESTS, .changed = note_event, .commit = note_record)

static void forget(void)
{
    buffer_free(&events);
    buffer_free(&logged);
}

static void expect(const char *wanted_events, const char *wanted_log)
{
    assert_string_equal(buffer_string(&events), wanted_events);
    assert_string_equal(buffer_string(&logged), wanted_log);
    forget();
}

static void expect_effect(const char *command, const char *wanted_events, const char *wanted_log)
{
    ask("%s", command);
    expect(wanted_events, wanted_log);
}

static int start(void **state)
{
    const char *packed_fields_max = *state;
    rig_start(state);
    rig_set("hash-max-listpack-entries", packed_fields_max);
    rig_jump_ms(RIG_START_MS + 1000 - rig_now_ms());
    change_listen(LISTENER_FOR_TESTS, true);
    return 0;
}

static int stop(void **state)
{
    change_listen(LISTENER_FOR_TESTS, false);
    expiry_hold(HOLD_FOR_DEBUG | HOLD_FOR_REPLICA, false);
    forget();
    return rig_stop(state);
}

static void the_log_gets_absolute_times_and_only_what_changed(void **state)
{
    (void)state;
    expect_effect("HSETEX h EX 5 FIELDS 2 a 1 b 2", "hset hexpire ",
                  "| HSETEX h PXAT 1800000006000 FIELDS 2 a 1 b 2 ");
    expect_effect("HSETEX h FNX FIELDS 1 c 3", "hset ", "| HSET h c 3 ");
    expect_effect("HSETEX h FNX FIELDS 1 c 3", "", "");
    expect_effect("HSETEX h FXX KEEPTTL FIELDS 1 a 4", "hset ", "| HSETEX h KEEPTTL FIELDS 1 a 4 ");
    expect_effect("HEXPIRE h 9 GT FIELDS 3 a c z", "hexpire ",
                  "| HPEXPIREAT h 1800000010000 FIELDS 1 a ");
    expect_effect("HGETEX h PX 7 FIELDS 2 z c", "hexpire ",
                  "| HPEXPIREAT h 1800000001007 FIELDS 1 c ");
    expect_effect("HGETEX h PERSIST FIELDS 2 c c", "hpersist ", "| HPERSIST h FIELDS 1 c ");
    expect_effect("HPERSIST h FIELDS 1 c", "", "");
    expect_effect("HINCRBYFLOAT h a 0.5", "hincrbyfloat ", "| HSETEX h KEEPTTL FIELDS 1 a 4.5 ");
    expect_effect("HINCRBYFLOAT h c 0.5", "hincrbyfloat ", "| HSET h c 3.5 ");
    expect_effect("HGETDEL h FIELDS 2 z c", "hdel ", "| HDEL h c ");
    expect_effect("HSETEX h EX 0 FIELDS 1 a 1", "hset hdel ", "| HDEL h a ");
    expect_effect("HEXPIRE h 0 FIELDS 2 a b", "hdel del ", "| HDEL h b ");
    expect_effect("HSETEX h PXAT 1 FIELDS 1 a 1", "hset hdel del ", "| HDEL h a ");
    expect_effect("SADD s m", "sadd ", "| SADD s m ");
    expect_effect("SPOP s", "spop del ", "| SREM s m ");
    expect_effect("SADD s m", "sadd ", "| SADD s m ");
    expect_effect("SPOP s 5", "spop del ", "| DEL s ");
}

static void fields_expire_on_time_wherever_their_key_moves(void **state)
{
    (void)state;
    ask("HSETEX old PX 9000 FIELDS 2 a 1 b 2");
    ask("HPEXPIRE old 20 FIELDS 1 a");
    ask("EXPIRE old 100");
    ask("RENAME old h");
    ask("PERSIST h");
    ask("HPEXPIRE h 50 FIELDS 1 b");
    forget();
    rig_run_for_ms(20);
    expect("", "");
    rig_run_for_ms(2);
    expect("hexpired ", "| HDEL h a ");
    rig_run_for_ms(30);
    expect("hexpired del ", "| DEL h ");
    assert_int_equal(rig_metric("expired_subkeys"), 2);
}

static void a_command_removes_expired_fields_before_it_acts(void **state)
{
    (void)state;
    ask("HSET h lasting 1");
    ask("HSETEX h PX 5 FIELDS 1 a 7");
    ask("HSETEX whole PX 5 FIELDS 1 a 7");
    expiry_hold(HOLD_FOR_DEBUG, true);
    rig_pass_ms(6);
    forget();
    assert_int_equal(integer_in(ask("HINCRBY h a 1")), 1);
    expect("hexpired hincrby ", "| HDEL h a | HINCRBY h a 1 ");
    expect_effect("EXISTS whole", "hexpired del ", "| DEL whole ");
}

static void a_replica_hides_expired_fields_and_its_primary_still_sees_them(void **state)
{
    (void)state;
    ask("HSET h lasting 1");
    ask("HSETEX h PX 5 FIELDS 1 a 7");
    expiry_hold(HOLD_FOR_REPLICA, true);
    forget();
    rig_run_for_ms(10);
    assert_string_equal(ask("HGET h a"), "$-1\r\n");
    assert_string_equal(ask("HKEYS h"), "*1\r\n$7\r\nlasting\r\n");
    assert_string_equal(ask("HRANDFIELD h -2"), "*2\r\n$7\r\nlasting\r\n$7\r\nlasting\r\n");
    assert_string_equal(ask("HSCAN h 0 NOVALUES"), "*2\r\n$1\r\n0\r\n*1\r\n$7\r\nlasting\r\n");
    assert_int_equal(integer_in(ask("HLEN h")), 1);
    expect("", "");

    client_set_flags(last_writer, CLIENT_REPLAYS, true);
    assert_int_equal(integer_in(ask("HINCRBY h a 1")), 8);
    assert_string_equal(ask("HPEXPIREAT h 5 FIELDS 1 a"), "*1\r\n:1\r\n");
    assert_int_equal(integer_in(ask("HLEN h")), 2);
    client_set_flags(last_writer, CLIENT_REPLAYS, false);
    forget();
    expiry_hold(HOLD_FOR_REPLICA, false);
    rig_run_for_ms(300);
    expect("hexpired ", "| HDEL h a ");
}

static void many_fields_expire_incrementally(void **state)
{
    (void)state;
    enum { FIELDS = 50000, PER_COMMAND_MAX = 40 };
    change_listen(LISTENER_FOR_TESTS, false);
    ask("HSET h lasting 1");
    for (int i = 0; i < FIELDS; i++)
        ask("HSETEX h PX 5 FIELDS 1 %d 1", i);
    expiry_hold(HOLD_FOR_DEBUG, true);
    rig_pass_ms(6);
    assert_int_equal(integer_in(ask("HLEN h")), 1);
    assert_in_range(rig_metric("expired_subkeys"), 1, PER_COMMAND_MAX);
    assert_string_equal(ask("HRANDFIELD h"), "$7\r\nlasting\r\n");
    for (int i = 0; i < 10; i++)
        assert_int_equal(integer_in(ask("HSETNX h %d new", i)), 1);
    expiry_hold(HOLD_FOR_DEBUG, false);
    rig_set_tick_ns(5000);
    size_t turns = 0;
    for (; rig_metric("expired_subkeys") < FIELDS; turns++) {
        rig_turn();
        assert_true(turns < FIELDS * 10);
    }
    assert_true(turns > 50);
    assert_int_equal(integer_in(ask("HLEN h")), 11);
    assert_true(integer_in(ask("MEMORY USAGE h")) < 10000);
}

static void renewing_deadlines_leaves_memory_flat(void **state)
{
    (void)state;
    change_listen(LISTENER_FOR_TESTS, false);
    ask("HSET h a 1");
    int64_t before = memory_used(MEMORY_DATA);
    for (int i = 0; i < 100000; i++) {
        ask("HEXPIRE h %d FIELDS 1 a", 1000000 - i);
        rig_pass_ms(i % 100 == 0);
    }
    assert_true(memory_used(MEMORY_DATA) - before < 100 * KIB);
}

#define IN_BOTH_FORMS(name)                                                                        \
    cmocka_unit_test_prestate_setup_teardown(name, start, stop, "512"),                            \
        cmocka_unit_test_prestate_setup_teardown(name, start, stop, "0")

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_BOTH_FORMS(the_log_gets_absolute_times_and_only_what_changed),
        IN_BOTH_FORMS(fields_expire_on_time_wherever_their_key_moves),
        IN_BOTH_FORMS(a_command_removes_expired_fields_before_it_acts),
        IN_BOTH_FORMS(a_replica_hides_expired_fields_and_its_primary_still_sees_them),
        cmocka_unit_test_prestate_setup_teardown(many_fields_expire_incrementally, start, stop,
                                                 "9"),
        cmocka_unit_test_prestate_setup_teardown(renewing_deadlines_leaves_memory_flat, start, stop,
                                                 "9"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
