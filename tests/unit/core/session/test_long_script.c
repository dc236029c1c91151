/* What other requests may do while a long script or a slow command holds a shard. */
#include <stdio.h>
#include <stdlib.h>

#include "core/base/hash.h"
#include "core/session/script/declared.h"
#include "core/store/keyspace/exclusive_task.h"
#include "core/store/keyspace/lockset.h"
#include "tests/unit/core/rig.h"

/* It writes its key after ARGV[1] steps, and ends after ARGV[2] more. */
#define SCRIPT                                                                                     \
    "\"for i = 1, ARGV[1] + 0 do end redis.call('incr', KEYS[1]) "                                 \
    "for i = 1, ARGV[2] + 0 do end return redis.call('get', KEYS[1])\""

static char names[3][16]; /* keys of different shards */

static struct shard *shard_of_name(int index)
{
    return shard_of(hash_bytes(bytes_of(names[index])));
}

static void prepare(void)
{
    for (int i = 0, number = 0; i < 3; i++) {
        do
            (void)snprintf(names[i], sizeof names[i], "k%d", number++);
        while (shard_of_name(i) != &shards[i]);
    }
    rig_set("busy-reply-threshold", "0");
    ask("EVAL %s 1 %s 0 0", SCRIPT, names[2]);
    rig_set_tick_ns(20 * NS_PER_US);
}

PRINTF_LIKE(2, 3) static void send_line(struct peer *peer, const char *format, ...)
{
    char line[400];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(line, sizeof line, format, values);
    va_end(values);
    peer_send(peer, bytes_of(line));
    peer_send(peer, BYTES("\r\n"));
}

static void turn(int count)
{
    while (count--)
        rig_turn();
}

static void await_reply(const struct peer *peer)
{
    for (int i = 0; i < 1000000 && !peer->received.length; i++)
        rig_turn();
    assert_true(peer->received.length);
}

static void start_script(struct peer *peer, int key, const char *steps)
{
    peer_connect(peer);
    send_line(peer, "EVAL %s 1 %s %s", SCRIPT, names[key], steps);
}

static void assert_only_first_shard_is_held(void)
{
    for (unsigned i = 0; i < shard_count; i++)
        assert_int_equal(shard_is_held(&shards[i]), i == 0);
}

static uint64_t do_nothing(void)
{
    return NEVER_NS;
}

static void requests_that_wait_for_a_script_hold_nothing(void **state)
{
    (void)state;
    const char *requests[] = {"DBSIZE", "FLUSHALL", "FCALL f 0", "MULTI\r\nKEYS *\r\nEXEC", NULL};
    struct peer script, peers[ARRAY_COUNT(requests)];
    prepare();
    start_script(&script, 0, "0 2e7");
    for (size_t i = 0; i < ARRAY_COUNT(requests); i++) {
        peer_connect(&peers[i]);
        if (requests[i])
            send_line(&peers[i], "%s", requests[i]);
        else
            send_line(&peers[i], "MGET %s %s", names[0], names[1]);
        peers[i].received.length = 0;
        turn(10);
        assert_int_not_equal(exclusive_task_run(do_nothing), NEVER_NS);
        assert_only_first_shard_is_held();
    }
    assert_string_equal(ask("EVAL %s 1 %s 0 0", SCRIPT, names[2]), "$1\r\n2\r\n");
    assert_int_equal(script.received.length, 0);
    await_reply(&script);
    assert_int_equal(exclusive_task_run(do_nothing), NEVER_NS);
    for (size_t i = 0; i < ARRAY_COUNT(requests); i++) {
        await_reply(&peers[i]);
        peer_close(&peers[i]);
    }
    peer_close(&script);
}

static void a_waiter_that_a_script_has_woken_delays_only_its_own_shards(void **state)
{
    (void)state;
    struct peer script, waiter, other_waiter, thief;
    prepare();
    peer_connect(&waiter);
    peer_connect(&other_waiter);
    peer_connect(&script);
    peer_connect(&thief);
    send_line(&waiter, "BLPOP %s 0", names[0]);
    send_line(&other_waiter, "BLPOP %s 0", names[1]);
    send_line(&script, "EVAL \"redis.call('rpush', KEYS[1], 'job') for i = 1, 2e7 do end\" 1 %s",
              names[0]);
    send_line(&thief, "MULTI\r\nLPOP %s\r\nEXEC", names[0]);
    turn(10);
    assert_string_equal(ask("EVAL %s 1 %s 0 0", SCRIPT, names[2]), "$1\r\n2\r\n");
    assert_string_equal(ask("RPUSH %s other", names[1]), ":1\r\n");
    assert_string_equal(ask("LLEN %s", names[1]), ":0\r\n");
    ask("INFO clients");
    assert_int_equal(script.received.length, 0);
    await_reply(&script);
    rig_run_for_ms(5);
    assert_non_null(strstr(buffer_string(&waiter.received), "job"));
    assert_non_null(strstr(buffer_string(&thief.received), "*1\r\n$-1\r\n"));
    peer_close(&script);
    peer_close(&waiter);
    peer_close(&other_waiter);
    peer_close(&thief);
}

static void a_move_into_a_scripts_shard_delays_only_its_own_keys(void **state)
{
    (void)state;
    struct peer script, mover, pusher;
    prepare();
    peer_connect(&mover);
    peer_connect(&script);
    peer_connect(&pusher);
    send_line(&mover, "BLMOVE %s %s LEFT LEFT 0", names[1], names[0]);
    send_line(&script, "EVAL \"for i = 1, 2e7 do end\" 1 %s", names[0]);
    send_line(&pusher, "RPUSH %s job\r\nLLEN %s", names[1], names[1]);
    assert_string_equal(ask("EVAL %s 1 %s 0 0", SCRIPT, names[2]), "$1\r\n2\r\n");
    assert_int_equal(script.received.length, 0);
    await_reply(&script);
    rig_run_for_ms(5);
    assert_string_equal(buffer_string(&pusher.received), ":1\r\n:0\r\n");
    peer_close(&script);
    peer_close(&mover);
    peer_close(&pusher);
}

static void a_request_that_waits_for_a_slow_command_gives_its_shards_back(void **state)
{
    (void)state;
    struct peer peer;
    struct lockset slow = {0};
    prepare();
    lockset_add(&slow, &shards[0]);
    assert_true(lockset_try(&slow));
    peer_connect(&peer);
    send_line(&peer, "DBSIZE");
    turn(200);
    assert_only_first_shard_is_held();
    lockset_release(&slow);
    await_reply(&peer);
    peer_close(&peer);
}

static void dbsize_and_randomkey_see_the_keys_from_before_the_script(void **state)
{
    (void)state;
    struct peer script;
    prepare();
    start_script(&script, 0, "1e5 2e7");
    turn(100);
    assert_int_equal(shard_partition(&shards[0], 0)->table.count, 1);
    assert_string_equal(ask("DBSIZE"), ":1\r\n");
    for (int i = 0; i < 20; i++)
        assert_non_null(strstr(ask("RANDOMKEY"), names[2]));
    assert_int_equal(script.received.length, 0);
    await_reply(&script);
    assert_string_equal(ask("DBSIZE"), ":2\r\n");
    peer_close(&script);
}

static void overlapping_scripts_do_not_starve_a_request_for_both_their_keys(void **state)
{
    (void)state;
    struct peer scripts[2], reader;
    prepare();
    for (int key = 0; key < 2; key++) {
        struct buffer requests = {0};
        for (int i = 0; i < 50; i++)
            buffer_printf(&requests, "EVAL %s 1 %s 0 %d\r\n", SCRIPT, names[key],
                          i == 0 && key ? 150000 : 300000);
        peer_connect(&scripts[key]);
        peer_send(&scripts[key], buffer_bytes(&requests));
        buffer_free(&requests);
    }
    peer_connect(&reader);
    send_line(&reader, "MGET %s %s", names[0], names[1]);
    await_reply(&reader);
    assert_string_equal(buffer_string(&reader.received), "*2\r\n$1\r\n1\r\n$1\r\n1\r\n");
    peer_close(&reader);
    peer_close(&scripts[0]);
    peer_close(&scripts[1]);
    rig_settle();
}

static void a_new_script_locks_only_its_keys(void **state)
{
    (void)state;
    struct peer script;
    prepare();
    peer_connect(&script);
    send_line(&script, "EVAL \"for i = 1, 1e7 do end\" 1 %s", names[0]);
    assert_only_first_shard_is_held();
    assert_string_equal(ask("EVAL \"return redis.call('incr', KEYS[1])\" 1 %s", names[1]),
                        ":1\r\n");
    assert_int_equal(script.received.length, 0);
    await_reply(&script);
    peer_close(&script);
}

/* A source is analysed before it is compiled. The sanitizer checks each block's exact bounds. */
static void the_analysis_accepts_source_that_does_not_compile(void **state)
{
    (void)state;
    const char *pieces[] = {"redis.call(", "redis.",  "'get'",   "'",     "\\",   "KEYS",
                            "KEYS[1]",     "[",       "[[",      "]",     "(",    ")",
                            "{",           "}",       ",",       ".",     "=",    " a ",
                            "--",          ":",       " local ", " for ", " in ", " do ",
                            " function ",  " unpack", " ipairs"};
    int accepted = 0;
    for (int i = 0; i < 50000; i++) {
        struct buffer text = {0};
        for (uint64_t left = 1 + random_below(&rig_random, 10); left; left--)
            buffer_append(&text, bytes_of(pieces[random_below(&rig_random, ARRAY_COUNT(pieces))]));
        char *exact = memcpy(malloc(text.length), buffer_string(&text), text.length);
        accepted += script_uses_only_declared_keys((struct bytes){exact, text.length});
        free(exact);
        buffer_free(&text);
    }
    assert_in_range(accepted, 1, 49999);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(requests_that_wait_for_a_script_hold_nothing),
        RIG_TEST(a_waiter_that_a_script_has_woken_delays_only_its_own_shards),
        RIG_TEST(a_move_into_a_scripts_shard_delays_only_its_own_keys),
        RIG_TEST(a_request_that_waits_for_a_slow_command_gives_its_shards_back),
        RIG_TEST(dbsize_and_randomkey_see_the_keys_from_before_the_script),
        RIG_TEST(overlapping_scripts_do_not_starve_a_request_for_both_their_keys),
        RIG_TEST(a_new_script_locks_only_its_keys),
        RIG_TEST(the_analysis_accepts_source_that_does_not_compile),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
