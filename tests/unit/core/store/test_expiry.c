/* Tests of expiry as clients see it, with a clock that the test controls. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/store/heap/arena.h"
#include "core/store/heap/blocks.h"
#include "core/store/keyspace/shard.h"
#include "tests/unit/core/rig.h"

#define YEAR_MS ((int64_t)365 * 86400 * 1000)
#define DAY_MS ((int64_t)86400 * 1000)

enum { KEYS = 3000, DATABASES = 2, ABSENT = -1, CLOCK_NOTICED_MS = 260 };

static int64_t deadlines_ms[DATABASES][KEYS]; /* 0 for none */

static int64_t any_length_ms(void)
{
    unsigned bits = random_below(&rig_random, 10) ? 14 : 50;
    return 1 + (int64_t)random_below(&rig_random, 1ULL << random_below(&rig_random, bits));
}

static bool is_expired(int64_t deadline_ms)
{
    return deadline_ms > 0 && deadline_ms < rig_now_ms();
}

static int64_t *entry(unsigned db, unsigned key)
{
    if (is_expired(deadlines_ms[db][key]))
        deadlines_ms[db][key] = ABSENT;
    return &deadlines_ms[db][key];
}

static void change_a_key(unsigned db)
{
    unsigned key = (unsigned)random_below(&rig_random, KEYS), other = (key * 7 + 1) % KEYS;
    int64_t *deadline_ms = entry(db, key), length_ms = any_length_ms();
    bool exists = *deadline_ms != ABSENT;
    assert_int_equal(integer_in(ask("PEXPIRETIME k%u", key)), !exists        ? -2
                                                              : *deadline_ms ? *deadline_ms
                                                                             : -1);
    uint64_t choice = random_below(&rig_random, 10);
    if (choice < 4) {
        ask("SET k%u v PX %" PRId64, key, length_ms);
        *deadline_ms = rig_now_ms() + length_ms;
    } else if (choice < 6) {
        assert_int_equal(integer_in(ask("PEXPIRE k%u %" PRId64, key, length_ms)), exists);
        *deadline_ms = exists ? rig_now_ms() + length_ms : ABSENT;
    } else if (choice == 6) {
        ask("PERSIST k%u", key);
        *deadline_ms = exists ? 0 : ABSENT;
    } else if (choice == 7) {
        assert_int_equal(integer_in(ask("DEL k%u", key)), exists);
        *deadline_ms = ABSENT;
    } else if (choice == 8) {
        ask("APPEND k%u x", key);
        *deadline_ms = exists ? *deadline_ms : 0;
    } else if (exists && other != key) {
        assert_string_equal(ask("RENAME k%u k%u", key, other), "+OK\r\n");
        deadlines_ms[db][other] = *deadline_ms;
        *deadline_ms = ABSENT;
    }
}

/* DBSIZE includes expired keys, so it shows whether they have been removed. */
static void assert_only_live_keys_are_left(void)
{
    for (unsigned db = 0; db < DATABASES; db++) {
        int64_t live = 0;
        for (unsigned key = 0; key < KEYS; key++)
            live += *entry(db, key) != ABSENT;
        ask("SELECT %u", db);
        assert_int_equal(integer_in(ask("DBSIZE")), live);
    }
}

static void swap_databases(void)
{
    ask("SWAPDB 0 1");
    for (unsigned key = 0; key < KEYS; key++) {
        int64_t first_ms = deadlines_ms[0][key];
        deadlines_ms[0][key] = deadlines_ms[1][key];
        deadlines_ms[1][key] = first_ms;
    }
}

static void keys_expire_at_their_deadline_whatever_the_clock_does(void **state)
{
    (void)state;
    memset(deadlines_ms, ABSENT, sizeof deadlines_ms);
    for (unsigned round = 0; round < 600; round++) {
        ask("SELECT %u", round % DATABASES);
        for (int i = 0; i < 150; i++)
            change_a_key(round % DATABASES);
        if (round % 50 == 25)
            swap_databases();
        if (round % 20 == 19) {
            rig_jump_ms((round % 40 < 20 ? 1 : -1) *
                        (round % 3 ? any_length_ms() % DAY_MS : YEAR_MS));
            rig_run_for_ms(CLOCK_NOTICED_MS);
        }
        rig_run_for_ms(any_length_ms() % 3000);
        assert_only_live_keys_are_left();
    }
    assert_true(rig_metric("expired_keys") > 10000);
}

static void fill(const char *prefix, int count, const char *options)
{
    for (int i = 0; i < count; i++)
        assert_string_equal(ask("SET %s%d 0123456789abcdef0123456789abcdef %s", prefix, i, options),
                            "+OK\r\n");
}

static void mass_expiry_runs_in_slices_and_is_reported(void **state)
{
    (void)state;
    fill("live", 1000, "EX 86400");
    fill("dead", 100000, "PX 5000");
    rig_run_for_ms(5000);
    assert_int_equal(integer_in(ask("DBSIZE")), 101000);
    rig_set_tick_ns(5 * NS_PER_US);
    rig_pass_ms(3);
    assert_in_range(rig_metric("expiry_backlog"), 90000, 101000);
    for (int iteration = 0; iteration < 10000; iteration++) {
        int64_t expired = rig_metric("expired_keys");
        rig_turn();
        assert_in_range(rig_metric("expired_keys") - expired, 0, 1500);
    }
    rig_settle();
    assert_int_equal(integer_in(ask("DBSIZE")), 1000);
    assert_int_equal(rig_metric("expiry_backlog"), 0);
    assert_int_equal(rig_metric("expiry_lag_p50_us"), 3000);
    assert_int_equal(rig_metric("expiry_lag_max_us"), 3000);
}

static void write_any_kind(int i)
{
    static const struct {
        const char *command, *arguments;
    } kinds[] = {{"SET", "v"},
                 {"SETRANGE", "200 v"},
                 {"SETRANGE", "9000 v"},
                 {"RPUSH", "a"},
                 {"HSETEX", "EX 99 FIELDS 1 f v"}};
    int width = i % 7 ? 1 : 600;
    assert_true(*ask("%s k%0*d %s", kinds[i % 5].command, width, i, kinds[i % 5].arguments) != '-');
    assert_int_equal(integer_in(ask("PEXPIRE k%0*d 50", width, i)), 1);
}

/* A key that is deleted and written again has two adjacent expiry entries. */
static void keys_that_expire_together_are_each_counted_and_announced_once(void **state)
{
    (void)state;
    enum { COUNT = 4000 };
    struct peer subscriber;
    peer_connect(&subscriber);
    peer_send(&subscriber, BYTES("SUBSCRIBE __keyevent@0__:expired\r\n"));
    for (int is_heard = 0; is_heard < 2; is_heard++) {
        rig_set("notify-keyspace-events", is_heard ? "Ex" : "");
        ask("CONFIG RESETSTAT");
        ask("SET lasting v EX 1000");
        for (int i = 0; i < COUNT; i++) {
            write_any_kind(i);
            if (i % 3 == 0 && integer_in(ask("DEL k%d", i)))
                write_any_kind(i);
        }
        int64_t changes = rig_metric("total_changes");
        rig_run_for_ms(1000);
        assert_int_equal(rig_metric("expired_keys"), COUNT);
        assert_int_equal(rig_metric("total_changes") - changes, COUNT);
        assert_non_null(strstr(ask("INFO keyspace"), "keys=1,expires=1,avg_ttl=999000\r"));
        for (unsigned i = 0; i < shard_count; i++)
            assert_int_equal(
                shard_partition(&shards[i], 0)
                    ->newer_version_counts[RDB_VERSION_FIELD_TIMES - RDB_VERSION_WRITTEN - 1],
                0);
    }
    buffer_append(&subscriber.received, (struct bytes){"", 1});
    uint8_t events[COUNT] = {0};
    for (char *at = subscriber.received.data; (at = strstr(at, "\r\nk")); at++)
        events[strtol(at + 3, NULL, 10)]++;
    for (int i = 0; i < COUNT; i++)
        assert_int_equal(events[i], 1);
    peer_close(&subscriber);
}

static int64_t keys_reclaimed_while_saturated(const char *effort)
{
    rig_set("active-expire-effort", effort);
    int64_t before = rig_metric("expired_keys");
    for (int iteration = 0; iteration < 200; iteration++)
        ask("PING");
    return rig_metric("expired_keys") - before;
}

static void effort_is_the_share_of_a_saturated_core(void **state)
{
    (void)state;
    fill("dead", 200000, "PX 5000");
    rig_set_tick_ns(5 * NS_PER_US);
    rig_pass_ms(5003);
    int64_t at_least_effort = keys_reclaimed_while_saturated("1");
    assert_true(at_least_effort > 0);
    assert_true(keys_reclaimed_while_saturated("10") > 2 * at_least_effort);
}

static void memory_comes_back_when_a_random_half_expires(void **state)
{
    (void)state;
    for (int i = 0; i < 300000; i++)
        ask("SET key:%d value-of-key-%016d EX %d", i, i, random_below(&rig_random, 2) ? 10 : 9999);
    int64_t used = rig_metric("used_memory"), held = arena_used_bytes();
    rig_run_for_ms(14000);
    int64_t left = integer_in(ask("DBSIZE")), found = 0;
    assert_in_range(left, 145000, 155000);
    assert_true(rig_metric("used_memory") < used * 6 / 10);
    assert_true(arena_used_bytes() + arena_spare_bytes() < held * 65 / 100 + 2 * MIB);
    for (int i = 0; i < 300000; i++) {
        char expected[64];
        (void)snprintf(expected, sizeof expected, "$29\r\nvalue-of-key-%016d\r\n", i);
        found += strcmp(ask("GET key:%d", i), expected) == 0;
    }
    assert_int_equal(found, left);
    rig_jump_ms(YEAR_MS);
    rig_run_for_ms(4000);
    assert_true(rig_metric("used_memory") < 32 * KIB);
    assert_true(arena_spare_bytes() <= 2 * MIB);
    assert_true(arena_used_bytes() <= 2 * MIB); /* allows for the core's cached blocks */
    blocks_reset_cache(true);
    assert_int_equal(arena_used_bytes(), 0);
}

static void collections_are_defragmented_when_most_of_them_expire(void **state)
{
    (void)state;
    enum { COUNT = 60000, SPACING = 5 };
    for (int i = 0; i < COUNT; i++) {
        int kind = i % 16 == 15 ? 3 : i % 3;
        ask(kind == 0   ? "HSET k%d f %0200d"
            : kind == 1 ? "RPUSH k%d %0200d"
            : kind == 2 ? "ZADD k%d 1 %060d"
                        : "SET k%d %04000d",
            i, i);
        if (i % SPACING)
            ask("EXPIRE k%d 10", i);
    }
    rig_run_for_ms(12000);
    assert_int_equal(integer_in(ask("DBSIZE")), COUNT / SPACING);
#ifndef __SANITIZE_ADDRESS__ /* the sanitizer's allocator replaces jemalloc */
    assert_true(rig_metric("repack_rounds") > 0);
    assert_true(rig_metric("mem_allocator_holes") < 5 * MIB);
#endif
    for (int i = 0; i < COUNT; i += SPACING) {
        char ending[16];
        (void)snprintf(ending, sizeof ending, "0%d\r\n", i);
        int kind = i % 16 == 15 ? 3 : i % 3;
        assert_non_null(strstr(ask(kind == 0   ? "HGET k%d f"
                                   : kind == 1 ? "LINDEX k%d 0"
                                   : kind == 2 ? "ZRANGE k%d 0 0"
                                               : "GET k%d",
                                   i),
                               ending));
    }
}

static void assert_flat_under(void (*work)(int step))
{
    enum { STEPS = 300000, ALLOWANCE = 256 * KIB };
    fill("k", 10000, "EX 90000000");
    int64_t before = rig_metric("used_memory");
    for (int step = 0; step < STEPS; step++) {
        work(step);
        if (step % 500 == 0)
            rig_run_for_ms(1);
        assert_true(rig_metric("used_memory") < before + ALLOWANCE);
    }
    assert_in_range(integer_in(ask("DBSIZE")), 10000, 11500);
}

static void lengthen(int step)
{
    ask("EXPIRE k%d %d", step % 10000, 90000000 + step);
}

static void shorten(int step)
{
    ask("EXPIRE k%d %d", step % 10000, 90000000 - step);
}

static void set_and_delete(int step)
{
    ask(step % 2 ? "DEL new%d" : "SET new%d v EX 86400", step / 2);
}

static void set_short_lived(int step)
{
    ask("SET new%d v PX 1", step);
}

static void churn_leaves_memory_flat(void **state)
{
    (void)state;
    void (*const works[])(int) = {lengthen, shorten, set_and_delete, set_short_lived};
    for (size_t i = 0; i < ARRAY_COUNT(works); i++)
        assert_flat_under(works[i]);
    rig_jump_ms(3 * YEAR_MS);
    rig_run_for_ms(CLOCK_NOTICED_MS);
    assert_int_equal(integer_in(ask("DBSIZE")), 0);
}

static void lasting_keys_cause_no_work(void **state)
{
    (void)state;
    fill("k", 20000, "EX 3600");
    rig_run_for_ms(3000);
    int wakings = 0;
    for (int64_t end_ms = rig_now_ms() + 60000; rig_now_ms() < end_ms; wakings++)
        rig_pass_ms((int64_t)(rig_turn() / NS_PER_MS) + 1);
    assert_true(wakings < 60 * 20);
    assert_int_equal(rig_metric("expiry_rebuilds"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(keys_expire_at_their_deadline_whatever_the_clock_does),
        RIG_TEST(mass_expiry_runs_in_slices_and_is_reported),
        RIG_TEST(keys_that_expire_together_are_each_counted_and_announced_once),
        RIG_TEST(effort_is_the_share_of_a_saturated_core),
        RIG_TEST(memory_comes_back_when_a_random_half_expires),
        RIG_TEST(collections_are_defragmented_when_most_of_them_expire),
        RIG_TEST(churn_leaves_memory_flat),
        RIG_TEST(lasting_keys_cause_no_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
