/* Compares sorted sets with a sorted array, while failing each allocation of each change in
 * turn. */
#include <math.h>
#include <stdio.h>

#include "core/base/memory.h"
#include "core/base/number.h"
#include "core/store/heap/lazy_free.h"
#include "core/types/zsets/zset.h"
#include "tests/unit/core/rig.h"

enum { NAMES_MAX = 30000 };

struct entry {
    double score;
    unsigned name;
};

static char texts[NAMES_MAX][INTEGER_TEXT_MAX];
static struct entry model[NAMES_MAX];
static double scores[NAMES_MAX]; /* NaN for a name that is no member */
static size_t model_count;
static struct zset *zset;

static size_t below(size_t bound)
{
    return random_below(&rig_random, bound);
}

static struct bytes name_of(unsigned name)
{
    return bytes_of(texts[name]);
}

static void start(void)
{
    for (unsigned name = 0; name < NAMES_MAX; name++) {
        (void)snprintf(texts[name], sizeof texts[name], name % 3 ? "member:%u" : "%u", name);
        scores[name] = NAN;
    }
    model_count = 0;
    zset = zset_new();
}

/* The scores cover each encoding that a small set uses, and include many ties. */
static double any_score(void)
{
    uint64_t bits = random_next(&rig_random);
    double arbitrary, small = (double)below(2000) - 1000;
    memcpy(&arbitrary, &bits, sizeof bits);
    const double choices[] = {small,
                              (double)below(3),
                              small / 100,
                              small / 7,
                              small * 1e17,
                              isnan(arbitrary) ? 0 : arbitrary,
                              below(2) ? INFINITY : -INFINITY};
    return choices[below(ARRAY_COUNT(choices))];
}

static size_t model_rank(double score, struct bytes member, bool is_above)
{
    size_t low = 0, high = model_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        int order = (model[middle].score > score) - (model[middle].score < score);
        if (order == 0 && member.data)
            order = bytes_compare(name_of(model[middle].name), member);
        if (order < (int)is_above)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void forget(size_t rank, size_t count)
{
    for (size_t i = rank; i < rank + count; i++)
        scores[model[i].name] = NAN;
    model_count -= count;
    memmove(model + rank, model + rank + count, (model_count - rank) * sizeof *model);
}

struct reading {
    size_t rank, seen;
    int step;
};

static bool expect_next(struct bytes member, double score, void *context)
{
    struct reading *reading = context;
    assert_true(reading->rank < model_count && score == model[reading->rank].score &&
                bytes_equal(member, name_of(model[reading->rank].name)));
    reading->rank += (size_t)reading->step;
    reading->seen++;
    return true;
}

static void check_part(const struct zset *checked, size_t rank, size_t count, int step)
{
    struct reading reading = {rank, 0, step};
    assert_int_equal(zset_count(checked), model_count);
    zset_visit(checked, rank, count, step > 0 ? ZSET_UPWARDS : ZSET_DOWNWARDS, expect_next,
               &reading);
    assert_int_equal(reading.seen, MIN(count, step > 0 ? model_count - rank : rank + 1));
}

static void check_at_random(void)
{
    if (model_count == 0)
        return;
    size_t expected = below(model_count), rank = 0;
    double score = 0;
    check_part(zset, expected, below(50), below(2) ? 1 : -1);
    assert_true(zset_rank(zset, name_of(model[expected].name), &rank, &score));
    assert_true(rank == expected && score == model[expected].score);

    struct zset_cut low = {.score = score, .by = CUT_BY_SCORE, .is_above = below(2)};
    struct zset_cut high = {.score = any_score(), .by = CUT_BY_SCORE, .is_above = below(2)};
    size_t first = model_rank(low.score, (struct bytes){0}, low.is_above);
    size_t end = model_rank(high.score, (struct bytes){0}, high.is_above);
    struct span ranks = zset_between(zset, &low, &high);
    assert_true(ranks.first == first && ranks.count == MAX(end, first) - first);
}

static void put(unsigned name, double score)
{
    for (uint64_t nth = 1;; nth++) {
        memory_fail_at(nth);
        bool is_done = zset_put(&zset, name_of(name), score);
        bool has_failed = memory_fail_at(0) == 0;
        if (is_done)
            break;
        double kept;
        assert_true(has_failed);
        assert_true(zset_score(zset, name_of(name), &kept) ? kept == scores[name]
                                                           : isnan(scores[name]));
        check_part(zset, 0, 200, 1);
    }
    if (!isnan(scores[name]))
        forget(model_rank(scores[name], name_of(name), false), 1);
    size_t rank = model_rank(score, name_of(name), false);
    memmove(model + rank + 1, model + rank, (model_count++ - rank) * sizeof *model);
    model[rank] = (struct entry){score, name};
    scores[name] = score;
}

/* A removal succeeds whatever allocation fails. */
static void remove_some(unsigned name, size_t most)
{
    memory_fail_at(below(3));
    if (model_count == 0 || below(2)) {
        assert_int_equal(zset_remove(&zset, name_of(name)), !isnan(scores[name]));
        if (!isnan(scores[name]))
            forget(model_rank(scores[name], name_of(name), false), 1);
    } else {
        size_t count = 1 + below(MIN(model_count, most)), last = model_count - count;
        size_t rank = (size_t[]){0, last, below(last + 1)}[below(3)];
        zset_remove_ranks(&zset, (struct span){rank, count});
        forget(rank, count);
    }
    memory_fail_at(0);
}

static void check_copy(void)
{
    struct zset *copy = NULL;
    for (uint64_t nth = 1; !copy; nth += 1 + nth / 2) {
        memory_fail_at(nth);
        copy = zset_copy(zset);
        memory_fail_at(0);
    }
    check_part(copy, 0, SIZE_MAX, 1);
    zset_free(copy);
    rig_settle();
}

/* A new score may also be a small adjustment, or go beyond either end as timestamps do. */
static double score_for(unsigned name, size_t step)
{
    if (!isnan(scores[name]) && below(4) == 0)
        return scores[name] + ((double)below(5) - 2) / 128;
    return below(4) ? any_score() : (below(2) ? 1e290 : -1e290) * (double)(step + 1);
}

static void follow_model(unsigned name_count, size_t steps)
{
    start();
    for (size_t step = 0; step < steps; step++) {
        bool is_growing = step % (steps / 2) < steps * 2 / 5;
        unsigned name = (unsigned)below(name_count);
        if (below(10) < 3U + 6 * is_growing)
            put(name, score_for(name, step));
        else
            remove_some(name, is_growing || below(50) ? 2 : name_count / 20);
        check_at_random();
        if (step % (steps / 10) == 0)
            check_copy();
    }
    check_part(zset, 0, SIZE_MAX, 1);
    zset_free(zset);
    rig_settle();
}

static void a_small_set_follows_its_model(void **state)
{
    (void)state;
    follow_model(100, 30000);
    follow_model(400, 5000);
}

static void a_large_set_follows_its_model(void **state)
{
    (void)state;
    rig_set("zset-max-listpack-entries", "0");
    follow_model(60, 10000);
    follow_model(2000, 40000);
    follow_model(NAMES_MAX, 100000);
}

static int64_t memory_with_scores_by(double step)
{
    int64_t before = memory_used(MEMORY_DATA);
    start();
    for (unsigned name = 0; name < NAMES_MAX; name++)
        put(name, step != 0 ? step * name : (double)below(NAMES_MAX));
    check_part(zset, model_count - 1, SIZE_MAX, -1);
    rig_settle(); /* frees what the failed attempts had made */
    int64_t bytes = memory_used(MEMORY_DATA) - before;
    zset_free(zset);
    assert_true(lazy_free_count() == 1 && memory_used(MEMORY_DATA) - before > bytes / 2);
    rig_settle();
    return bytes;
}

static void scores_in_order_fill_the_nodes(void **state)
{
    (void)state;
    int64_t at_random = memory_with_scores_by(0);
    assert_true(memory_with_scores_by(1) < at_random && memory_with_scores_by(-1) < at_random);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_small_set_follows_its_model),
        RIG_TEST(a_large_set_follows_its_model),
        RIG_TEST(scores_in_order_fill_the_nodes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
