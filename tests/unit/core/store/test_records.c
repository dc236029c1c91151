/* Tests of the hash table of large collections, against an array of what it should hold. */
#include "core/base/memory.h"
#include "core/store/pack/collection_prefetch.h"
#include "core/store/pack/slots.h"
#include "tests/unit/core/rig.h"

enum { NAMES = 20000, STAYING = 300, LONG_NAME = 200 };

static struct records table;
static struct record *records[NAMES];
static unsigned visits[NAMES];

/* Some names are long enough to need a two-byte length. */
static struct bytes name_of(unsigned number)
{
    static char text[LONG_NAME];
    memcpy(text, &number, sizeof number);
    return (struct bytes){text, number % 50 ? sizeof number : LONG_NAME};
}

static unsigned number_of(const struct record *record)
{
    unsigned number;
    memcpy(&number, record_name(record).data, sizeof number);
    return number;
}

/* An addition may fail for want of memory, and then changes nothing. */
static void toggle(unsigned number, bool present)
{
    assert_ptr_equal(records_find(&table, name_of(number)), records[number]);
    if (present && !records[number]) {
        struct record *record = record_new(&table, 0, name_of(number), 0);
        if (record && records_add(&table, record))
            records[number] = record;
        else
            record_free(&table, record);
    } else if (!present && records[number]) {
        records_remove(&table, records[number]);
        record_free(&table, records[number]);
        records[number] = NULL;
    }
}

static void count_visit(struct record *record, void *context)
{
    (void)context;
    visits[number_of(record)]++;
}

static void check_whole(size_t step)
{
    uint32_t cursor = 0, count = 0;
    memset(visits, 0, sizeof visits);
    do
        cursor = records_scan(&table, cursor, step, count_visit, NULL);
    while (cursor);
    for (unsigned number = 0; number < NAMES; number++) {
        assert_int_equal(visits[number], records[number] != NULL);
        assert_ptr_equal(records_find(&table, name_of(number)), records[number]);
        count += visits[number];
    }
    assert_int_equal(table.count, count);
}

static void *block_of(struct record *record)
{
    return record;
}

static void free_all(int64_t used_before)
{
    assert_int_equal(memory_used(MEMORY_DATA) - used_before, table.bytes);
    while (!records_free_step(&table, 7, block_of))
        continue;
    assert_int_equal(memory_used(MEMORY_DATA), used_before);
    memset(records, 0, sizeof records);
    memset(visits, 0, sizeof visits);
}

static void it_grows_and_shrinks_while_allocations_fail(void **state)
{
    (void)state;
    struct random random = {.state = 1};
    int64_t used_before = memory_used(MEMORY_DATA);
    for (unsigned round = 0; round < 6; round++) {
        for (unsigned number = 0; number < NAMES; number++) {
            memory_fail_at(round < 2 ? 0 : random_below(&random, 8));
            toggle(number, round % 2 == 0);
            memory_fail_at(0);
            if (number % 4001 == 0)
                check_whole(1 + number % 7);
        }
        check_whole(SIZE_MAX);
        assert_true(round % 2 ? table.bytes < 8 * KIB : table.count > NAMES / 2);
    }
    free_all(used_before);
}

static void a_scan_survives_splitting_and_merging(void **state)
{
    (void)state;
    int64_t used_before = memory_used(MEMORY_DATA);
    for (unsigned number = 0; number < STAYING; number++)
        toggle(number, true);
    uint32_t cursor = 0;
    unsigned changes = 0;
    do {
        cursor = records_scan(&table, cursor, RECORDS_FEW, count_visit, NULL);
        for (int i = 0; i < 997; i++, changes++)
            toggle(STAYING + changes % (NAMES - STAYING), changes / (NAMES - STAYING) % 2 == 0);
    } while (cursor);
    assert_true(changes > 2 * NAMES);
    for (unsigned number = 0; number < STAYING; number++)
        assert_true(visits[number] > 0);
    free_all(used_before);
}

/* Random picks first drain the table, because that leaves its parts the most uneven. */
static void picks_are_even(void **state)
{
    (void)state;
    enum { LEFT = 3000, PICKS_EACH = 400 };
    struct random random = {.state = 1};
    int64_t used_before = memory_used(MEMORY_DATA);
    for (unsigned number = 0; number < NAMES; number++)
        toggle(number, true);
    while (table.count > LEFT)
        toggle(number_of(records_random(&table, &random)), false);
    for (unsigned i = 0; i < LEFT * PICKS_EACH; i++)
        count_visit(records_random(&table, &random), NULL);
    for (unsigned number = 0; number < NAMES; number++)
        if (records[number])
            assert_in_range(visits[number], PICKS_EACH / 2, PICKS_EACH * 3 / 2);
    free_all(used_before);
}

static void a_record_costs_under_fourteen_bytes_at_any_count(void **state)
{
    (void)state;
    int64_t used_before = memory_used(MEMORY_DATA);
    size_t record_bytes = 0;
    for (unsigned number = 0; number < NAMES; number++) {
        toggle(number, true);
        record_bytes += memory_size(records[number]);
        assert_true(number < 2000 || table.bytes - record_bytes < 14 * (size_t)table.count);
    }
    free_all(used_before);
}

static void count_all(struct record *record, void *count)
{
    (void)record;
    ++*(unsigned *)count;
}

static void it_outgrows_one_part_array_and_returns_to_it(void **state)
{
    (void)state;
    enum { MANY = 540000, FAILING_EVERY = 3 };
    int64_t used_before = memory_used(MEMORY_DATA);
    for (unsigned number = 0; number < MANY; number++) {
        struct record *record = record_new(&table, 0, name_of(number), 0);
        memory_fail_at(number % (FAILING_EVERY + 1));
        bool is_added = records_add(&table, record);
        memory_fail_at(0);
        assert_true(is_added || records_add(&table, record));
    }
    assert_true(table.bits > PART_ARRAY_BITS);
    unsigned count = 0;
    for (uint32_t cursor = 0; (cursor = records_move_some(&table, cursor, count_all, &count));)
        continue;
    assert_int_equal(count, MANY);
    for (unsigned number = STAYING; number < MANY; number++) {
        struct record *record = records_find(&table, name_of(number));
        assert_non_null(record);
        records_remove(&table, record);
        record_free(&table, record);
    }
    assert_true(table.bits <= 2 && table.count == STAYING);
    free_all(used_before);
}

static void append(struct record *record, void *end)
{
    *(*(struct record ***)end)++ = record;
}

static void assert_no_part_is_crowded(void)
{
    uint32_t cursor = 0;
    do {
        unsigned count = 0;
        cursor = records_scan(&table, cursor, SIZE_MAX, count_all, &count);
        assert_in_range(count, 0, 2500);
    } while (cursor);
}

/* Records are added in scan order when a collection is copied, and removed in that order when a
 * client empties a large set. A part cannot hold more than 48,000 records. */
static void a_walks_order_crowds_no_part(void **state)
{
    (void)state;
    enum { MANY = 200000, CHECK_EVERY = 3000 };
    static struct record *walked[MANY];
    struct record **end = walked;
    int64_t used_before = memory_used(MEMORY_DATA);
    for (unsigned number = 0; number < MANY; number++)
        assert_true(records_add(&table, record_new(&table, 0, name_of(number), 0)));
    for (uint32_t cursor = 0; (cursor = records_scan(&table, cursor, SIZE_MAX, append, &end));)
        continue;
    for (unsigned i = 0; i < 2 * MANY; i++) {
        if (i < MANY)
            records_remove(&table, walked[i]);
        else
            assert_true(records_add(&table, walked[i - MANY]));
        if (i % CHECK_EVERY == 0)
            assert_no_part_is_crowded();
    }
    for (unsigned number = 0; number < MANY; number++)
        assert_non_null(records_find(&table, name_of(number)));
    free_all(used_before);
}

/* The prefetcher follows a mix of small numbers, valid addresses and invalid ones. A read outside
 * the arena would crash. */
static void any_guess_is_harmless(void **state)
{
    (void)state;
    enum { WORDS = 512 };
    struct random random = {.state = 1};
    int64_t used_before = memory_used(MEMORY_DATA);
    uint64_t *words = memory_alloc(MEMORY_DATA, WORDS * sizeof *words);
    for (int round = 0; round < 200; round++) {
        struct collection_prefetch guesses[WORDS];
        for (size_t i = 0; i < WORDS; i++) {
            uint64_t kinds[] = {0, random_below(&random, 40), random_next(&random),
                                (uintptr_t)&words[random_below(&random, WORDS)]};
            words[i] = kinds[random_below(&random, ARRAY_COUNT(kinds))];
            guesses[i] =
                (struct collection_prefetch){.next = &words[i], .member = name_of((unsigned)i)};
        }
        collections_prefetch(guesses, WORDS);
    }
    memory_free(MEMORY_DATA, words);
    assert_int_equal(memory_used(MEMORY_DATA), used_before);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(it_grows_and_shrinks_while_allocations_fail),
        RIG_TEST(a_scan_survives_splitting_and_merging),
        RIG_TEST(it_outgrows_one_part_array_and_returns_to_it),
        RIG_TEST(a_walks_order_crowds_no_part),
        RIG_TEST(any_guess_is_harmless),
        RIG_TEST(picks_are_even),
        RIG_TEST(a_record_costs_under_fourteen_bytes_at_any_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
