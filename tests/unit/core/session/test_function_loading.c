/* Tests that a function library loads in time slices. The simulated clock advances at every
 * reading, so each checkpoint ends a slice. */
#include "core/base/resp_encode.h"
#include "core/session/script/functions.h"
#include "core/store/keyspace/change.h"
#include "tests/unit/core/rig.h"

#define LIBRARY(rounds)                                                                            \
    BYTES("#!lua name=slow\nfor i = 1, " #rounds " do end "                                        \
          "redis.register_function('echo', function(_, argv) return argv[1] end) "                 \
          "redis.register_function('spin', function() while true do end end)")
#define LOAD(rounds) BYTES("FUNCTION"), BYTES("LOAD"), LIBRARY(rounds)
#define SEND(...)                                                                                  \
    send_command(ARRAY_COUNT(((struct bytes[]){__VA_ARGS__})), (struct bytes[]){__VA_ARGS__})

static struct peer loader;
static struct buffer sent, logged;

static void keep_record(struct log_record *record)
{
    buffer_append(&logged, buffer_bytes(&record->text));
}
CHANGE_LISTENER(LISTENER_FOR_TESTS, .commit = keep_record)

static int start(void **state)
{
    rig_start(state);
    rig_set("busy-reply-threshold", "0");
    rig_set_tick_ns(NS_PER_MS);
    peer_connect(&loader);
    change_listen(LISTENER_FOR_TESTS, true);
    return 0;
}

static int stop(void **state)
{
    change_listen(LISTENER_FOR_TESTS, false);
    peer_close(&loader);
    buffer_free(&sent);
    buffer_free(&logged);
    return rig_stop(state);
}

static void send_command(size_t argc, const struct bytes *argv)
{
    sent.length = logged.length = loader.received.length = 0;
    encode_command(&sent, argc, argv);
    peer_send(&loader, buffer_bytes(&sent));
}

static void assert_core_serves_meanwhile(void)
{
    assert_string_equal(ask("PING"), "+PONG\r\n");
    assert_int_equal(loader.received.length, 0);
}

static void assert_answer_has(const char *part)
{
    rig_settle();
    if (!strstr(buffer_string(&loader.received), part))
        fail_msg("no \"%s\" in: %s", part, buffer_string(&loader.received));
}

static void a_load_pauses_and_is_logged_whole(void **state)
{
    (void)state;
    SEND(LOAD(1e5));
    assert_core_serves_meanwhile();
    assert_answer_has("$4\r\nslow\r\n");
    assert_true(bytes_equal(buffer_bytes(&logged), buffer_bytes(&sent)));
    assert_string_equal(ask("FCALL echo 0 x"), "$1\r\nx\r\n");

    ask("MULTI");
    ask("FUNCTION LOAD REPLACE \"#!lua name=other\\nfor i = 1, 1e5 do end "
        "redis.register_function('one', function() return 1 end)\"");
    ask("FCALL one 0");
    assert_string_equal(ask("EXEC"), "*2\r\n$5\r\nother\r\n:1\r\n");
}

static void a_restore_pauses_between_small_libraries_and_counts_as_a_change(void **state)
{
    (void)state;
    for (int i = 0; i < 50; i++)
        ask("FUNCTION LOAD \"#!lua name=l%d\\nredis.register_function('f%d', function() end)\"", i,
            i);
    SEND(BYTES("FUNCTION"), BYTES("DUMP"));
    rig_settle();
    struct buffer dump = {0};
    const char *first = strchr(loader.received.data, '\n') + 1;
    const char *end = loader.received.data + loader.received.length - strlen("\r\n");
    buffer_append(&dump, (struct bytes){first, (size_t)(end - first)});
    ask("FUNCTION FLUSH");

    int64_t changes = rig_metric("rdb_changes_since_last_save");
    SEND(BYTES("FUNCTION"), BYTES("RESTORE"), buffer_bytes(&dump));
    assert_core_serves_meanwhile();
    assert_answer_has("+OK");
    assert_true(bytes_equal(buffer_bytes(&logged), buffer_bytes(&sent)));
    assert_int_equal(functions_library_count(), 50);
    assert_int_equal(rig_metric("rdb_changes_since_last_save"), changes + 1);
    buffer_free(&dump);
}

static void a_load_can_be_killed(void **state)
{
    (void)state;
    rig_set("busy-reply-threshold", "1");
    SEND(LOAD(1e6));
    assert_non_null(strstr(ask("FUNCTION STATS"), "function|load"));
    assert_non_null(strstr(ask("GET k"), "-BUSY"));
    assert_string_equal(ask("FUNCTION KILL"), "+OK\r\n");
    assert_answer_has("killed");
    assert_int_equal(logged.length, 0);
    assert_string_equal(ask("FUNCTION LIST"), "*0\r\n");
}

static void a_killed_library_is_reloaded_in_slices(void **state)
{
    (void)state;
    SEND(LOAD(1e5));
    assert_answer_has("slow");
    SEND(BYTES("FCALL"), BYTES("spin"), BYTES("0"));
    assert_string_equal(ask("FUNCTION KILL"), "+OK\r\n");
    assert_answer_has("killed");
    SEND(BYTES("FCALL"), BYTES("echo"), BYTES("0"), BYTES("argument"));
    assert_core_serves_meanwhile();
    assert_answer_has("$8\r\nargument\r\n");
}

static void a_stored_library_loads_on_a_machine_too_slow_for_a_new_one(void **state)
{
    (void)state;
    SEND(LOAD(5e6));
    assert_answer_has("FUNCTION LOAD timeout");
    struct buffer error = {0};
    assert_true(functions_install(NULL, &LIBRARY(5e6), 1, FUNCTIONS_APPEND, &error));
    assert_false(functions_install(NULL, &LIBRARY(1e99), 1, FUNCTIONS_REPLACE, &error));
    assert_non_null(strstr(buffer_string(&error), "timeout"));
    buffer_free(&error);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_load_pauses_and_is_logged_whole),
        TEST(a_restore_pauses_between_small_libraries_and_counts_as_a_change),
        TEST(a_load_can_be_killed),
        TEST(a_killed_library_is_reloaded_in_slices),
        TEST(a_stored_library_loads_on_a_machine_too_slow_for_a_new_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
