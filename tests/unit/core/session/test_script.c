/* Tests of scripts and transactions that need to observe the allocator or the command log. */
#include <sanitizer/lsan_interface.h>

#include "core/base/memory.h"
#include "core/session/script/script.h"
#include "core/store/keyspace/change.h"
#include "tests/unit/core/rig.h"

static struct buffer logged;

static void keep_record(struct log_record *record)
{
    buffer_append(&logged, buffer_bytes(&record->text));
    buffer_append(&logged, BYTES("|"));
}
CHANGE_LISTENER(LISTENER_FOR_TESTS, .commit = keep_record)

static void assert_logged(const char *expected)
{
    assert_string_equal(buffer_string(&logged), expected);
    buffer_free(&logged);
}

#define INCR(key) "*2\r\n$4\r\nincr\r\n$1\r\n" key "\r\n"

static void effects_are_one_record(void **state)
{
    (void)state;
    change_listen(LISTENER_FOR_TESTS, true);
    ask("EVAL \"redis.call('incr', 'a') redis.call('get', 'a') redis.set_repl(redis.REPL_NONE) "
        "redis.call('incr', 'b') redis.set_repl(redis.REPL_ALL) redis.call('incr', 'c') error()\" "
        "0");
    assert_logged(INCR("a") INCR("c") "|");

    rig_set_tick_ns(NS_PER_MS);
    ask("MULTI");
    ask("incr a");
    ask("EVAL \"for i = 1, 1e4 do end return redis.call('incr', 'b')\" 0");
    assert_string_equal(ask("EXEC"), "*2\r\n:2\r\n:2\r\n");
    assert_int_equal(rig_metric("detached_scripts"), 1);
    assert_logged(INCR("a") INCR("b") "|");

    ask("FUNCTION FLUSH");
    assert_logged("*2\r\n$8\r\nFUNCTION\r\n$5\r\nFLUSH\r\n|");
    change_listen(LISTENER_FOR_TESTS, false);
}

static void a_shutdown_kills_only_what_has_not_written(void **state)
{
    (void)state;
    rig_set("busy-reply-threshold", "1");
    rig_set_tick_ns(NS_PER_MS);
    struct peer peer;
    peer_connect(&peer);
    peer_send(&peer, BYTES("EVAL \"while true do end\" 0\r\n"));
    assert_true(scripts_stop_for_shutdown());
    rig_settle();
    assert_non_null(strstr(buffer_string(&peer.received), "killed"));
    peer_send(&peer, BYTES("EVAL \"redis.call('incr', 'a') while true do end\" 0\r\n"));
    assert_false(scripts_stop_for_shutdown());
    peer_close(&peer);
}

static void kill_after_a_while(const char *request)
{
    struct peer peer;
    peer_connect(&peer);
    peer_send(&peer, bytes_of(request));
    for (int iteration = 0; iteration < 100; iteration++)
        rig_turn();
    assert_true(scripts_stop_for_shutdown());
    rig_settle();
    assert_non_null(strstr(buffer_string(&peer.received), "killed"));
    peer_close(&peer);
    rig_settle();
}

/* The compiler and cjson's decoder each hold a buffer outside the Lua state. The decoder's comes
 * from malloc, so only the sanitizer can detect that it leaks. */
static void a_script_that_is_killed_while_it_parses_leaves_nothing(void **state)
{
    (void)state;
    const char *const requests[] = {
        "EVAL \"local s = string.rep('a = b ', 1e5) while true do loadstring(s) end\" 0\r\n",
        "EVAL \"return #cjson.decode('[' .. string.rep('{},', 2e5) .. '1]')\" 0\r\n"};
    rig_set("busy-reply-threshold", "1");
    rig_set("slowlog-log-slower-than", "-1");
    rig_set_tick_ns(NS_PER_MS);
    for (size_t i = 0; i < ARRAY_COUNT(requests); i++) {
        kill_after_a_while(requests[i]);
        int64_t used = memory_used(MEMORY_BUFFERS);
        kill_after_a_while(requests[i]);
        assert_int_equal(memory_used(MEMORY_BUFFERS), used);
    }
}

/* Lua passes a few compiler errors to the error handler, where a script could not be killed. */
static void no_error_handler_runs_within_the_compiler(void **state)
{
    (void)state;
    assert_string_equal(ask("EVAL \"local t, ran = {}, 0 for i = 1, 2^18 + 1 do t[i] = i end "
                            "local _, _, why = xpcall(function() return loadstring('return {' .. "
                            "table.concat(t, ',') .. '}') end, function(e) ran = 1 return e end) "
                            "return {ran, why}\" 0"),
                        "*2\r\n:0\r\n$23\r\nconstant table overflow\r\n");
}

/* Lua has already interned the string, so converting it allocates nothing. The lookup can still be
 * slow when there are many similar strings. */
static void a_long_list_of_one_string_reaches_lua_in_slices(void **state)
{
    (void)state;
    struct buffer words = {0};
    for (int i = 0; i < 30000; i++)
        buffer_append(&words, BYTES(" x"));
    ask("RPUSH list%s", buffer_string(&words));
    rig_set_tick_ns(NS_PER_MS);
    const char *const starts[] = {"EVAL \"redis.call('lrange', 'list', 0, -1)\" 0",
                                  "EVAL return 0"};
    for (size_t i = 0; i < ARRAY_COUNT(starts); i++) {
        struct peer peer;
        struct buffer request = {0};
        buffer_printf(&request, "%s%s\r\n", starts[i], i ? buffer_string(&words) : "");
        peer_connect(&peer);
        peer_send(&peer, buffer_bytes(&request));
        assert_true(rig_settle() > 30);
        assert_string_equal(buffer_string(&peer.received), "$-1\r\n");
        peer_close(&peer);
        buffer_free(&request);
    }
    buffer_free(&words);
}

static void load_returns_the_error_of_its_reader(void **state)
{
    (void)state;
    assert_string_equal(ask("EVAL \"return select(2, load(function() error('x', 0) end))\" 0"),
                        "$1\r\nx\r\n");
    assert_string_equal(ask("EVAL \"return select(2, load(function() return {} end))\" 0"),
                        "$36\r\nreader function must return a string\r\n");
}

/* Fails each allocation of the request in turn, from a state that `reset` restores. */
static void fail_each_allocation(const char *reset, const char *request, const char *expected)
{
    int64_t used = 0;
    for (uint64_t nth = 1, left = 0; !left; nth++) {
        ask("%s", reset);
        rig_settle();
        used = nth == 2 ? rig_metric("used_memory_lua") : used;
        memory_fail_at(nth);
        const char *reply = ask("%s", request);
        left = memory_fail_at(0);
        if (left || (*reply && *reply != '-'))
            assert_string_equal(reply, expected);
    }
    ask("%s", reset);
    rig_settle();
    assert_int_equal(rig_metric("used_memory_lua"), used);
    assert_int_equal(rig_metric("used_memory_vm_functions"), 0);
}

/* lua-cjson leaks its work buffer if malloc itself fails in the middle of a decode. The sandbox's
 * own limit never stops it there. */
const char *__lsan_default_suppressions(void) // NOLINT: the sanitizer's name for it
{
    return "leak:strbuf_new\n";
}

static void every_allocation_may_fail(void **state)
{
    (void)state;
    fail_each_allocation("SCRIPT FLUSH",
                         "EVAL \"redis.call('set', KEYS[1], cmsgpack.pack(cjson.decode(ARGV[1]))) "
                         "return cmsgpack.unpack(redis.call('get', KEYS[1]))\" 1 k [7]",
                         "*1\r\n:7\r\n");
    fail_each_allocation("SCRIPT FLUSH",
                         "EVAL \"return coroutine.wrap(function(...) return select('#', ...) end)"
                         "(unpack({}, 1, 100))\" 0",
                         ":100\r\n");
    fail_each_allocation(
        "FUNCTION FLUSH",
        "FUNCTION LOAD \"#!lua name=a\\nredis.register_function{function_name='f', "
        "description='d', callback=function() end}\"",
        "$1\r\na\r\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(effects_are_one_record),
        RIG_TEST(a_shutdown_kills_only_what_has_not_written),
        RIG_TEST(a_script_that_is_killed_while_it_parses_leaves_nothing),
        RIG_TEST(no_error_handler_runs_within_the_compiler),
        RIG_TEST(a_long_list_of_one_string_reaches_lua_in_slices),
        RIG_TEST(load_returns_the_error_of_its_reader),
        RIG_TEST(every_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
