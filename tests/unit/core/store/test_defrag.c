/* Tests that defragmenting collections, long strings and wheels frees pages and changes no data. */
#include <stdlib.h>

#include "core/store/heap/arena.h"
#include "core/store/keyspace/defrag.h"
#include "tests/unit/core/snapshots.h"

enum { COUNT = 20000, SPACING = 5, SMALL_SPACING = 8, LONG_NAME_SPACING = 16 };
#define FAR_MS 4102444800000

static void write_element(int i)
{
    ask("HSET hash %d %0*d", i, 60 + i % 100, i);
    ask("HSET timed %d %070d", i, i);
    ask("HPEXPIREAT timed %ld FIELDS 1 %d", FAR_MS + i % 7, i);
    ask("SADD set m%080d", i);
    ask("ZADD zset %d m%090d", i / 50, i);
    ask("RPUSH list %0100d", i % SPACING ? 0 : i + 1);
    if (i % SMALL_SPACING == 0) {
        ask("HSET small%d a %060d b %060d", i, i, i);
        ask("HPEXPIREAT small%d %ld FIELDS 1 a", i, FAR_MS);
        ask("SET text%d %0*d", i, 4000 + i / SMALL_SPACING % 3 * 1000, i);
    }
    if (i % LONG_NAME_SPACING == 0)
        ask("SET n%0600d %d", i, i);
}

static void remove_element(int i)
{
    ask("HDEL hash %d", i);
    ask("HDEL timed %d", i);
    ask("SREM set m%080d", i);
    ask("ZREM zset m%090d", i);
    ask("DEL small%d text%d n%0600d", i, i, i);
}

static void assert_holds(const char *reply, int number)
{
    assert_int_equal(reply[0], '$');
    assert_int_equal(strtol(strchr(reply, '\n') + 1, NULL, 10), number);
}

static void check_element(int i)
{
    assert_holds(ask("HGET hash %d", i), i);
    assert_holds(ask("HGET timed %d", i), i);
    assert_int_equal(integer_in(strchr(ask("HPEXPIRETIME timed FIELDS 1 %d", i), ':')),
                     FAR_MS + i % 7);
    assert_int_equal(integer_in(ask("SISMEMBER set m%080d", i)), 1);
    assert_int_equal(integer_in(ask("ZRANK zset m%090d", i)), i / SPACING);
    assert_holds(ask("LINDEX list %d", i / SPACING), i + 1);
    if (i % SMALL_SPACING == 0) {
        assert_holds(ask("HGET small%d a", i), i);
        assert_holds(ask("GET text%d", i), i);
    }
    if (i % LONG_NAME_SPACING == 0)
        assert_holds(ask("GET n%0600d", i), i);
}

static void write_and_thin(void)
{
    for (int i = 0; i < COUNT; i++)
        write_element(i);
    for (int i = 0; i < COUNT; i++)
        if (i % SPACING)
            remove_element(i);
    ask("LREM list 0 %0100d", 0);
}

static void check_what_is_left(void)
{
    for (int i = 0; i < COUNT; i += SPACING)
        check_element(i);
    assert_int_equal(integer_in(ask("HLEN hash")), COUNT / SPACING);
    assert_int_equal(integer_in(ask("LLEN list")), COUNT / SPACING);
}

static void every_kind_of_part_is_moved(void **state)
{
    (void)state;
    write_and_thin();
    int64_t used = rig_metric("used_memory");
#ifndef __SANITIZE_ADDRESS__ /* the sanitizer's allocator holds the blocks */
    assert_true(rig_metric("mem_allocator_holes") > 8 * MIB);
#endif
    ask("MEMORY PURGE");
    rig_settle();
    assert_int_equal(rig_metric("repack_rounds"), 1);
    assert_true(rig_metric("used_memory") <= used);
    assert_true(rig_metric("mem_allocator_holes") < 2 * MIB);
    assert_true(arena_used_bytes() < used + 3 * MIB);
    check_what_is_left();
    for (int i = 0; i < COUNT; i += 2 * SPACING)
        remove_element(i);
    rig_jump_ms(FAR_MS + 7 - rig_now_ms());
    rig_run_for_ms(1000);
    assert_int_equal(integer_in(ask("EXISTS timed")), 0);
}

static void compact_a_little(void)
{
    defrag_start(0);
    for (int i = 0; i < 200; i++)
        defrag_help();
}

static void a_snapshot_follows_what_is_moved(void **state)
{
    (void)state;
    struct buffer snapshot = {0};
    write_and_thin();
    rig_set_tick_ns(20 * NS_PER_US);
    assert_true(snapshot_to_buffer(&snapshot, compact_a_little));
    assert_true(rig_metric("repack_rounds") > 0);
    assert_null(load_from_bytes((struct bytes){snapshot.data, snapshot.length}, 4096));
    buffer_free(&snapshot);
    check_what_is_left();
}

static void collections_may_change_during_a_pass(void **state)
{
    (void)state;
    write_and_thin();
    rig_set_tick_ns(50 * NS_PER_US);
    for (int i = 0; i < COUNT; i += SPACING) {
        defrag_start(0);
        defrag_help();
        ask("RENAME %s", i % 2 ? "other hash" : "hash other");
        ask("ZADD zset 1e9 extra");
        ask("RPUSH list extra");
        defrag_help();
        ask("ZPOPMAX zset");
        ask("RPOP list");
    }
    assert_true(rig_metric("repack_rounds") > 0);
    rig_run_for_ms(10000); /* a later pass moves the keys that RENAME hid from this one */
    assert_true(rig_metric("mem_allocator_holes") < 4 * MIB);
    check_what_is_left();
}

static void copies_of_a_string_grow_no_larger_in_a_pass(void **state)
{
    (void)state;
    enum { STRINGS = 400, COPIES = 10 };
    for (int i = 0; i < STRINGS; i++)
        ask("SET text%d %04000d", i, i);
    for (int i = 0; i < STRINGS; i++) {
        for (int copy = 0; i % SPACING == 0 && copy < COPIES; copy++)
            ask("COPY text%d copy%d:%d", i, i, copy);
        ask("DEL text%d", i);
    }
    int64_t used = rig_metric("used_memory");
    ask("MEMORY PURGE");
    rig_settle();
    assert_int_equal(rig_metric("repack_rounds"), 1);
    assert_in_range(rig_metric("used_memory"), 0, used);
    assert_holds(ask("GET copy%d:0", SPACING), SPACING);
}

static void wheels_are_compacted_without_a_look_at_the_keys(void **state)
{
    (void)state;
    enum { KEYS = 400000, LATER_KEYS = 20000 };
    for (int i = 0; i < KEYS; i++)
        ask("SET k%d v PXAT %ld", i, RIG_START_MS + (i % 2 ? 10000 : 100000));
    /* Two pages of these remain, which is too few to walk the keys for. */
    for (int i = 0; i < 12; i++)
        ask("SET text%d %08000d %s", i, i, i % 4 ? "PX 10000" : "PX 100000");
    rig_run_for_ms(11000);
    int64_t free_bytes = rig_metric("mem_allocator_holes");
    int steps = 0;
    for (defrag_start(0); !rig_metric("repack_rounds"); steps++)
        defrag_help();
#ifndef __SANITIZE_ADDRESS__ /* the sanitizer's allocator holds the chunks, and moves them all */
    assert_true(rig_metric("mem_allocator_holes") < free_bytes - 512 * KIB);
    assert_in_range(steps, 1, 500);
#endif
    (void)free_bytes;
    for (int i = 0; i < LATER_KEYS; i++)
        ask("SET later%d v PXAT %ld", i, RIG_START_MS + 100000);
    rig_run_for_ms(RIG_START_MS + 100000 - rig_now_ms());
    assert_int_equal(integer_in(ask("DBSIZE")), KEYS / 2 + LATER_KEYS + 3);
    rig_run_for_ms(2);
    assert_int_equal(integer_in(ask("DBSIZE")), 0);
}

static void chunks_may_move_while_they_fill_and_come_due(void **state)
{
    (void)state;
    enum { KEYS = 200000, PER_MS = 500, LIFE_MS = 100 };
    int64_t expiring[KEYS / PER_MS + LIFE_MS + 2] = {0}, live = 0;
    for (int ms = 0; ms < KEYS / PER_MS; ms++) {
        for (int i = 0; i < PER_MS; i++, live++) {
            int life_ms = 1 + (int)random_below(&rig_random, LIFE_MS);
            ask("SET k%d:%d v PX %d", ms, i, life_ms);
            expiring[ms + life_ms]++;
        }
        compact_a_little();
        rig_pass_ms(1);
        rig_settle();
        assert_int_equal(integer_in(ask("DBSIZE")), live -= expiring[ms]);
    }
    assert_true(rig_metric("repack_rounds") > 10);
}

static void a_large_limit_keeps_a_reserve_only_while_sizes_shift(void **state)
{
    (void)state;
    enum { LIMIT = 512 * MIB, BASE = 20 * MIB, OLD = 4000, NEW = 3000 };
    rig_set("maxmemory", "512mb");
    rig_set("maxmemory-policy", "allkeys-random");
    rig_set_tick_ns(NS_PER_US);
    for (int i = 0; i < LIMIT / OLD; i++)
        ask("SETRANGE old%d %d x", i, OLD);
    int64_t most_withheld = 0;
    for (int i = 0; i < LIMIT / 8 / NEW; i++) {
        assert_int_equal(ask("SETRANGE new%d %d x", i, NEW)[0], ':');
        assert_true(arena_used_bytes() + arena_spare_bytes() < LIMIT + BASE);
        most_withheld = MAX(most_withheld, rig_metric("mem_withheld"));
    }
#ifndef __SANITIZE_ADDRESS__ /* the sanitizer's allocator holds the old strings */
    assert_in_range(most_withheld, MIB, LIMIT / 32);
#endif
    rig_run_for_ms(6000);
    for (int i = 0; i < 100; i++)
        ask("SET last %d", i);
    assert_true(rig_metric("mem_withheld") < 2 * MIB);
}

static void passes_for_the_wheels_alone_keep_no_reserve(void **state)
{
    (void)state;
    enum { LIMIT = 512 * MIB, OLD = 400, NEW = 2000 };
    rig_set("maxmemory", "512mb");
    rig_set("maxmemory-policy", "allkeys-random");
    rig_set_tick_ns(NS_PER_US);
    for (int i = 0; i < LIMIT / OLD; i++)
        ask("SET old%d %0*d EX 99999", i, OLD, 0);
    int64_t for_records = rig_metric("mem_withheld");
    for (int i = 0; i < LIMIT / 2 / NEW; i++) {
        ask("SET new%d %0*d EX 99999", i, NEW, 0);
        assert_true(i % 64 || rig_metric("mem_withheld") < for_records + MIB);
    }
#ifndef __SANITIZE_ADDRESS__ /* the sanitizer's allocator holds the chunks */
    assert_true(rig_metric("repack_rounds") > 0);
#endif
}

/* Writes a string, and returns the steps of defragmentation that ran meanwhile. */
static int64_t steps_during_write(int number, int length)
{
    struct defrag_progress before = defrag_progress();
    ask("SET text%d %0*d EX 9999", number, length, 0);
    struct defrag_progress after = defrag_progress();
    return after.steps_done - (after.pass == before.pass ? before.steps_done : 0);
}

/* Writes strings of two sizes in turn at maxmemory, and returns the most steps during one write. */
static int64_t most_steps_while_sizes_shift(void)
{
    enum { ROOM = 64 * MIB, OLD = 4000, NEW = 9000, BASE = 20 * MIB };
    int64_t limit = rig_metric("used_memory") + ROOM, most = 0;
    ask("CONFIG SET maxmemory %ld maxmemory-policy volatile-random", limit);
    rig_set_tick_ns(NS_PER_US);
    for (int i = 0; i < ROOM / OLD + ROOM / 2 / NEW; i++) {
        int64_t steps = steps_during_write(i, i < ROOM / OLD ? OLD : NEW);
        most = MAX(most, steps);
        assert_true(arena_used_bytes() + arena_spare_bytes() < limit + BASE);
    }
#ifndef __SANITIZE_ADDRESS__ /* the sanitizer's allocator holds the strings */
    assert_true(rig_metric("repack_rounds") > 0);
#endif
    return most;
}

static void add_a_million(const char *command)
{
    ask("EVAL \"for i = 1, 1000 do local t = {} for j = 1, 1000 do t[j] = 'm' .. i * 1000 + j end "
        "redis.call('%s', 'large', unpack(t)) end\" 0",
        command);
}

static void no_write_waits_for_a_whole_collection(void **state)
{
    (void)state;
    add_a_million("hset");
    ask("HSET large long %010000d", 0); /* a pass has to look at every field */
    assert_in_range(most_steps_while_sizes_shift(), 0, 2000);
}

static void no_write_waits_for_a_pass_after_the_limit_is_lowered(void **state)
{
    (void)state;
    enum { STRINGS = 30000, LENGTH = 4000, BASE = 20 * MIB };
    add_a_million("hset");
    ask("HSET large long %010000d", 0);
    int64_t limit = rig_metric("used_memory") + STRINGS * LENGTH / 2;
    for (int i = 0; i < STRINGS; i++)
        steps_during_write(i, LENGTH);
    rig_set_tick_ns(NS_PER_US);
    ask("CONFIG SET maxmemory %ld maxmemory-policy volatile-random", limit);
    for (int i = 0; i < STRINGS; i++)
        assert_in_range(steps_during_write(STRINGS + i, LENGTH), 0, 2000);
    rig_run_for_ms(1000);
    assert_true(arena_used_bytes() < limit + BASE);
}

static void a_pass_skips_members_that_are_too_small_to_move(void **state)
{
    (void)state;
    add_a_million("sadd");
    most_steps_while_sizes_shift();
    assert_in_range(defrag_progress().steps_done, 0, 10000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(every_kind_of_part_is_moved),
        RIG_TEST(a_snapshot_follows_what_is_moved),
        RIG_TEST(collections_may_change_during_a_pass),
        RIG_TEST(copies_of_a_string_grow_no_larger_in_a_pass),
        RIG_TEST(wheels_are_compacted_without_a_look_at_the_keys),
        RIG_TEST(chunks_may_move_while_they_fill_and_come_due),
        RIG_TEST(a_large_limit_keeps_a_reserve_only_while_sizes_shift),
        RIG_TEST(passes_for_the_wheels_alone_keep_no_reserve),
        RIG_TEST(no_write_waits_for_a_whole_collection),
        RIG_TEST(no_write_waits_for_a_pass_after_the_limit_is_lowered),
        RIG_TEST(a_pass_skips_members_that_are_too_small_to_move),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
