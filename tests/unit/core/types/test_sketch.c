/* Compares HyperLogLog sketches with plain registers, and checks that damaged sketches are
 * refused. */
#include <stdlib.h>

#include "core/types/hyperloglog/sketch.h"
#include "tests/unit/core/rig.h"

static char sparse[SKETCH_BYTES_MAX], dense[SKETCH_BYTES_MAX];
static struct registers model, decoded;

static size_t start_empty(void)
{
    memset(&model, 0, sizeof model);
    memcpy(sparse, sketch_empty().data, sketch_empty().length);
    memcpy(dense, sparse, SKETCH_HEADER_BYTES);
    assert_int_equal(sketch_encode(dense, &model, 0), SKETCH_DENSE_BYTES);
    return sketch_empty().length;
}

static void expect_model(struct bytes sketch)
{
    memset(&decoded, 0, sizeof decoded);
    assert_true(sketch_is_recognised(sketch) && sketch_merge_into(&decoded, sketch));
    assert_memory_equal(&decoded, &model, sizeof model);
}

/* The indexes cluster at both ends, so that runs become adjacent. */
static struct observation any_observation(void)
{
    unsigned index = (unsigned)random_below(&rig_random, 1U << (6 + random_below(&rig_random, 9)));
    return (struct observation){
        .index = random_below(&rig_random, 2) ? index : SKETCH_REGISTERS - 1 - index,
        .rank = 1 + (unsigned)random_below(&rig_random, random_below(&rig_random, 50) ? 2 : 32)};
}

static void both_forms_hold_the_same_registers(void **state)
{
    (void)state;
    size_t length = start_empty();
    for (int step = 0; step < 20000; step++) {
        struct observation seen = any_observation();
        struct bytes forms[] = {{sparse, length}, {dense, SKETCH_DENSE_BYTES}};
        for (size_t i = 0; i < ARRAY_COUNT(forms); i++) {
            assert_int_equal(sketch_rank(forms[i], seen.index), model.ranks[seen.index]);
            if (step % 200 == 0)
                expect_model(forms[i]);
        }
        assert_true(sketch_raise_sparse(sparse, &length, SKETCH_BYTES_MAX, seen));
        sketch_raise_dense(dense, seen);
        model.ranks[seen.index] = (uint8_t)MAX(model.ranks[seen.index], seen.rank);
    }
    assert_false(sketch_raise_sparse(sparse, &length, SIZE_MAX, (struct observation){5, 33}));
    assert_in_range(sketch_encode(sparse, &model, length), length - length / 20, length);
    expect_model((struct bytes){sparse, sketch_encode(sparse, &model, length)});
    expect_model((struct bytes){sparse, sketch_encode(sparse, &model, 100)});
    assert_memory_equal(sparse, dense, SKETCH_DENSE_BYTES);
}

static void the_estimate_is_within_three_percent(void **state)
{
    (void)state;
    start_empty();
    assert_int_equal(registers_estimate(&model), 0);
    for (uint64_t count = 1, next = 1; count <= 1000000; count++) {
        struct observation seen = sketch_observe((struct bytes){(char *)&count, sizeof count});
        model.ranks[seen.index] = (uint8_t)MAX(model.ranks[seen.index], seen.rank);
        if (count == next) {
            assert_in_range(registers_estimate(&model), count - count / 33, count + count / 33);
            next *= 10;
        }
    }
}

static void damaged_runs_are_refused_within_bounds(void **state)
{
    (void)state;
    size_t sound_length = start_empty(), refused = 0;
    for (int i = 0; i < 100; i++)
        assert_true(sketch_raise_sparse(sparse, &sound_length, SIZE_MAX, any_observation()));
    for (int round = 0; round < 3000; round++) {
        size_t length = sound_length - random_below(&rig_random, 3);
        char *damaged = memcpy(malloc(length + 3), sparse, length);
        damaged[SKETCH_HEADER_BYTES + random_below(&rig_random, length - SKETCH_HEADER_BYTES)] =
            (char)random_next(&rig_random);
        struct observation seen = any_observation();
        bool is_sound = sketch_merge_into(&decoded, (struct bytes){damaged, length});
        bool is_found = sketch_rank((struct bytes){damaged, length}, seen.index) >= 0;
        assert_int_equal(sketch_raise_sparse(damaged, &length, SIZE_MAX, seen), is_found);
        assert_true(is_found || !is_sound);
        refused += !is_sound;
        free(damaged);
    }
    assert_true(refused > 2500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(both_forms_hold_the_same_registers),
        RIG_TEST(the_estimate_is_within_three_percent),
        RIG_TEST(damaged_runs_are_refused_within_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
