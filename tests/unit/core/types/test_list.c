/* Compares lists with a plain array, while failing each allocation of each change in turn. */
#include <stdio.h>

#include "core/base/memory.h"
#include "core/store/keyspace/value_type.h"
#include "core/types/lists/list.h"
#include "tests/unit/core/rig.h"

enum { MODEL_MAX = 1500, KINDS = 24, STEPS = 12000 };

static char texts[KINDS][10000];
static struct bytes kinds[KINDS];
static uint8_t model[MODEL_MAX + 1];
static size_t model_count;
static struct list *list;

static size_t below(size_t bound)
{
    return random_below(&rig_random, bound);
}

/* Integers, short texts, and a few that fill a block or overflow it. */
static void make_kinds(void)
{
    static const size_t long_ones[] = {0, 70, 700, 3000, sizeof texts[0]};
    for (size_t i = 0; i < KINDS; i++) {
        memset(texts[i], 'a' + (int)i, sizeof texts[i]);
        size_t length = i < ARRAY_COUNT(long_ones) ? long_ones[i] : i;
        kinds[i] = i % 2 && i > ARRAY_COUNT(long_ones)
                       ? format_integer(texts[i], (int64_t)1 << 2 * i)
                       : (struct bytes){texts[i], length};
    }
}

struct reading {
    size_t index, seen;
    int step;
};

static bool expect_next(struct bytes element, void *context)
{
    struct reading *reading = context;
    assert_true(reading->index < model_count && bytes_equal(element, kinds[model[reading->index]]));
    reading->index += (size_t)reading->step;
    reading->seen++;
    return true;
}

static void check_part(const struct list *checked, size_t index, size_t count, int step)
{
    struct reading reading = {index, 0, step};
    assert_int_equal(list_count(checked), model_count);
    list_visit(checked, index, count, step > 0 ? LIST_TAIL : LIST_HEAD, expect_next, &reading);
    assert_int_equal(reading.seen, MIN(count, step > 0 ? model_count - index : index + 1));
}

static void check(void)
{
    check_part(list, 0, SIZE_MAX, 1);
    if (model_count == 0)
        return;
    char scratch[INTEGER_TEXT_MAX];
    size_t index = below(model_count);
    assert_true(bytes_equal(list_get(list, index, scratch), kinds[model[index]]));
    check_part(list, index, below(100), below(2) ? 1 : -1);
}

static void write_with_failures(bool (*write)(struct list **, size_t, struct bytes), size_t index,
                                uint8_t kind)
{
    for (uint64_t nth = 1;; nth++) {
        memory_fail_at(nth);
        bool is_done = write(&list, index, kinds[kind]);
        bool has_failed = memory_fail_at(0) == 0;
        if (is_done)
            return;
        assert_true(has_failed);
        check();
    }
}

static void insert(size_t index, uint8_t kind)
{
    write_with_failures(list_insert, index, kind);
    memmove(model + index + 1, model + index, model_count++ - index);
    model[index] = kind;
}

static void forget(size_t index, size_t count)
{
    model_count -= count;
    memmove(model + index, model + index + count, model_count - index);
}

static void remove_equal(uint8_t kind, enum list_end end, size_t most)
{
    size_t removed = 0, length = model_count;
    for (size_t seen = 0; seen < length && removed < most; seen++) {
        size_t index = end == LIST_HEAD ? seen - removed : length - 1 - seen;
        if (model[index] == kind) {
            forget(index, 1);
            removed++;
        }
    }
    assert_int_equal(list_remove_equal(&list, kinds[kind], end, most), removed);
}

/* A removal succeeds whatever allocation fails. */
static void remove_some(uint8_t kind, bool is_growing)
{
    size_t count = 1 + below(!is_growing && below(30) == 0 ? model_count : MIN(model_count, 3));
    size_t last = model_count - count, index = (size_t[]){0, last, below(last + 1)}[below(3)];
    memory_fail_at(below(4));
    if (below(8) == 0) {
        remove_equal(kind, below(2) ? LIST_HEAD : LIST_TAIL, is_growing || below(2) ? 2 : SIZE_MAX);
    } else {
        list_remove(&list, index, count);
        forget(index, count);
    }
    memory_fail_at(0);
}

static void check_copy(void)
{
    struct list *copy = NULL;
    for (uint64_t nth = 1; !copy; nth += 1 + nth / 8) {
        memory_fail_at(nth);
        copy = value_types[TYPE_LIST]->copy(list);
        memory_fail_at(0);
    }
    check_part(copy, 0, SIZE_MAX, 1);
    list_free(copy);
}

static void follow_model(const char *block_size)
{
    rig_set("list-max-listpack-size", block_size);
    make_kinds();
    list = list_new();
    model_count = 0;
    for (size_t step = 0; step < STEPS; step++) {
        bool is_growing = step % 3000 < 2200;
        uint8_t kind = (uint8_t)(below(10) ? 5 + below(KINDS - 5) : below(5));
        if (model_count > 0 && below(10) == 0) {
            size_t index = below(model_count);
            write_with_failures(list_replace, index, kind);
            model[index] = kind;
        } else if (model_count == 0 ||
                   (model_count < MODEL_MAX && below(10) < 4U + 4 * is_growing)) {
            insert((size_t[]){0, model_count, below(model_count + 1)}[below(3)], kind);
        } else {
            remove_some(kind, is_growing);
        }
        check();
        if (step % 500 == 0)
            check_copy();
    }
    list_free(list);
    rig_settle();
}

static void a_list_follows_its_model(void **state)
{
    (void)state;
    follow_model("-1");
    follow_model("1");
    follow_model("7");
}

static void a_list_that_shrinks_gives_its_memory_back(void **state)
{
    (void)state;
    int64_t before = memory_used(MEMORY_DATA);
    list = list_new();
    for (int i = 0; i < 200000; i++)
        assert_true(list_push(&list, LIST_TAIL, i % 1000 ? BYTES("common") : BYTES("rare")));
    assert_true(memory_used(MEMORY_DATA) - before < 200000 * 9);
    assert_int_equal(list_remove_equal(&list, BYTES("common"), LIST_TAIL, SIZE_MAX), 199800);
    assert_string_equal(value_types[TYPE_LIST]->encoding(list), "listpack");
    assert_true(memory_used(MEMORY_DATA) - before < 2 * KIB);
    list_free(list);
}

static void an_expired_long_list_is_freed_incrementally(void **state)
{
    (void)state;
    for (int i = 0; i < 100000; i++)
        ask("RPUSH long an-element-of-thirty-bytes-%d 1 2 3 4 5 6 7 8 9", i);
    ask("PEXPIRE long 5");
    int64_t full = memory_used(MEMORY_DATA);
    rig_pass_ms(10);
    rig_set_tick_ns(NS_PER_MS);
    assert_string_equal(ask("LLEN long"), ":0\r\n");
    assert_true(memory_used(MEMORY_DATA) > full / 4 && lazy_free_count() == 1);
    rig_set_tick_ns(0);
    rig_settle();
    assert_true(memory_used(MEMORY_DATA) < full / 10 && lazy_free_count() == 0);
}

static void a_command_without_memory_changes_nothing(void **state)
{
    (void)state;
    static const char *const commands[] = {
        "RPUSH a 1 2 3 4 5 6 7",  "LPUSH a 8 9 a-rather-longer-element 10",
        "LMOVE a b LEFT RIGHT",   "LMOVE a a RIGHT LEFT",
        "LINSERT a AFTER 2 more", "LSET a 3 something-longer-than-it-was",
        "RPOPLPUSH b a"};
    rig_set("list-max-listpack-size", "3");
    for (size_t i = 0; i < ARRAY_COUNT(commands); i++) {
        char a[500], b[500];
        (void)snprintf(a, sizeof a, "%s", ask("LRANGE a 0 -1"));
        (void)snprintf(b, sizeof b, "%s", ask("LRANGE b 0 -1"));
        for (uint64_t nth = 1;; nth++) {
            memory_fail_at(nth);
            bool is_refused = strncmp(ask("%s", commands[i]), "-OOM", 4) == 0;
            memory_fail_at(0);
            if (!is_refused)
                break;
            assert_string_equal(ask("LRANGE a 0 -1"), a);
            assert_string_equal(ask("LRANGE b 0 -1"), b);
        }
        assert_string_not_equal(ask("LRANGE a 0 -1"), a);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_list_follows_its_model),
        RIG_TEST(a_list_that_shrinks_gives_its_memory_back),
        RIG_TEST(an_expired_long_list_is_freed_incrementally),
        RIG_TEST(a_command_without_memory_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
