/* Tests of the timing wheel against a sorted list, with a clock that advances slowly, jumps and
 * runs backwards. */
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/store/expiry/wheel.h"
#include "tests/unit/core/rig.h"

enum { KEYS_MAX = 30000, BATCH = 100 };
#define YEAR_MS ((int64_t)365 * 86400 * 1000)

struct model {
    struct wheel wheel;
    int64_t now_ms;
    uint32_t key_count, listed;
    uint32_t list[KEYS_MAX]; /* the live keys, the latest deadline first */
    int64_t deadlines_ms[KEYS_MAX];
    bool is_reclaimed[KEYS_MAX];
    uint64_t looks;
};

static struct model model;

static uint32_t hash_of(uint32_t key)
{
    return key * 0x9e3779b1;
}

static uint32_t key_of(uint32_t hash)
{
    return hash * 0x0e8b2f51; /* the inverse */
}

static void add(int64_t deadline_ms)
{
    uint32_t key = model.key_count++, at = model.listed++;
    for (; at > 0 && model.deadlines_ms[model.list[at - 1]] < deadline_ms; at--)
        model.list[at] = model.list[at - 1];
    model.list[at] = key;
    model.deadlines_ms[key] = deadline_ms;
    assert_true(wheel_add(&model.wheel, hash_of(key), deadline_ms, model.now_ms));
}

/* Does what active expiry does, and checks that exactly the list's expired keys were removed. */
static void move_clock_to(int64_t now_ms)
{
    model.now_ms = now_ms;
    uint32_t hashes[BATCH], reclaimed = 0;
    for (size_t count; (count = wheel_take(&model.wheel, now_ms, hashes, BATCH));) {
        for (size_t i = 0; i < count; i++, model.looks++) {
            uint32_t key = key_of(hashes[i]);
            assert_true(key < model.key_count && !model.is_reclaimed[key]);
            model.is_reclaimed[key] = model.deadlines_ms[key] < now_ms;
            reclaimed += model.is_reclaimed[key];
            if (!model.is_reclaimed[key])
                assert_true(wheel_add(&model.wheel, hashes[i], model.deadlines_ms[key], now_ms));
        }
    }
    for (; model.listed && model.deadlines_ms[model.list[model.listed - 1]] < now_ms; reclaimed--)
        assert_true(model.is_reclaimed[model.list[--model.listed]]);
    assert_int_equal(reclaimed, 0);
    assert_int_equal(model.wheel.entry_count, model.listed);
    assert_true(wheel_due_ms(&model.wheel) >= now_ms);
    if (model.listed)
        assert_true(wheel_due_ms(&model.wheel) <= model.deadlines_ms[model.list[model.listed - 1]]);
}

static void begin(void)
{
    memset(&model, 0, sizeof model);
    model.now_ms = RIG_START_MS;
}

static void run_out(void)
{
    while (model.listed)
        move_clock_to(wheel_due_ms(&model.wheel) + 1);
    assert_null(model.wheel.heap);
}

/* Of any magnitude up to that many bits. */
static int64_t any_length_ms(unsigned bits)
{
    return (int64_t)random_below(&rig_random, 2ULL << random_below(&rig_random, bits));
}

static void it_agrees_with_a_sorted_list(void **state)
{
    (void)state;
    begin();
    while (model.key_count < KEYS_MAX - 600) {
        uint64_t choice = random_below(&rig_random, 1000);
        int64_t length_ms = any_length_ms(choice % 8 ? 18 : 62);
        if (choice < 3)
            for (int i = 0; i < 600; i++)
                add(model.now_ms + length_ms + (choice ? i * length_ms % 997 : 0));
        else if (choice < 600)
            add(model.now_ms + length_ms);
        else if (choice < 990)
            move_clock_to(model.now_ms + any_length_ms(12));
        else
            move_clock_to(model.now_ms + (choice % 2 ? 1 : -1) * (any_length_ms(35) % YEAR_MS));
    }
    run_out();
}

static void keys_with_one_deadline_are_looked_at_once(void **state)
{
    (void)state;
    begin();
    for (int i = 0; i < KEYS_MAX; i++)
        add(RIG_START_MS + 3600000);
    assert_int_equal(wheel_due_ms(&model.wheel), RIG_START_MS + 3600000);
    assert_int_equal(wheel_backlog(&model.wheel, RIG_START_MS + 3600000), 0);
    assert_in_range(wheel_backlog(&model.wheel, RIG_START_MS + 3600001), KEYS_MAX * 9 / 10,
                    KEYS_MAX);
    run_out();
    assert_int_equal(model.looks, KEYS_MAX);
}

static void spread_keys_move_down_a_few_times_and_gradually(void **state)
{
    (void)state;
    begin();
    for (int i = 0; i < KEYS_MAX; i++)
        add(RIG_START_MS + 3600000 + (int64_t)random_below(&rig_random, 60000));
    while (model.listed) {
        uint64_t looks = model.looks;
        move_clock_to(wheel_due_ms(&model.wheel) + 1);
        assert_true(model.looks - looks < KEYS_MAX / 20);
    }
    assert_true(model.looks <= 5 * (uint64_t)KEYS_MAX);
}

static void a_failed_add_leaves_the_wheel_consistent(void **state)
{
    (void)state;
    begin();
    unsigned failures = 0;
    while (model.key_count < 3000) {
        int64_t deadline_ms = model.now_ms + any_length_ms(24);
        memory_fail_at(1 + random_below(&rig_random, 3));
        bool filed = wheel_add(&model.wheel, hash_of(model.key_count), deadline_ms, model.now_ms);
        memory_fail_at(0);
        failures += !filed;
        if (filed)
            model.deadlines_ms[model.key_count++] = deadline_ms;
    }
    assert_true(failures > 100);
    assert_int_equal(model.wheel.entry_count, model.key_count);
    uint32_t hashes[BATCH];
    for (size_t count; (count = wheel_take(&model.wheel, INT64_MAX, hashes, BATCH));)
        for (size_t i = 0; i < count; i++)
            model.is_reclaimed[key_of(hashes[i])] = true;
    assert_null(memchr(model.is_reclaimed, false, model.key_count));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(it_agrees_with_a_sorted_list),
        RIG_TEST(keys_with_one_deadline_are_looked_at_once),
        RIG_TEST(spread_keys_move_down_a_few_times_and_gradually),
        RIG_TEST(a_failed_add_leaves_the_wheel_consistent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
