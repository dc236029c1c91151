/* Tests of the keymap's lookups, scans and resizes. */
#include <stdio.h>

#include "core/base/hash.h"
#include "core/base/memory.h"
#include "core/store/keyspace/keymap.h"
#include "tests/unit/core/rig.h"

enum { NUMBERS = 120000, STAYING = 2000 };

static struct keymap table;
static struct item *items[NUMBERS];
static unsigned visits[NUMBERS];
static const uint64_t sequence;

static struct bytes key_of(const unsigned *number)
{
    return (struct bytes){(const char *)number, sizeof *number};
}

static void put(unsigned number, bool present)
{
    uint32_t hash = (uint32_t)hash_bytes(key_of(&number));
    struct keymap_spot spot = {0};
    assert_ptr_equal(keymap_find(&table, hash, key_of(&number),
                                 (struct seqlock_read){.sequence = &sequence}, &spot),
                     items[number]);
    if (present && !items[number]) {
        items[number] = item_new_string(key_of(&number), BYTES("v"), &(struct item_times){0});
        if (items[number] && !keymap_insert(&table, hash, items[number])) {
            item_free(items[number]);
            items[number] = NULL;
        }
    } else if (!present && items[number]) {
        struct item *matches[KEYMAP_MATCHES_MAX];
        size_t count = keymap_matches(&table, hash, matches);
        assert_non_null(memmem(matches, count * sizeof(void *), &items[number], sizeof(void *)));
        keymap_remove(&table, hash, items[number], spot);
        item_free(items[number]);
        items[number] = NULL;
    }
}

static void count_visit(struct item *item, void *context)
{
    (void)context;
    unsigned number;
    memcpy(&number, item_key(item).data, sizeof number);
    assert_ptr_equal(item, items[number]);
    visits[number]++;
}

static void discard(void)
{
    for (uint64_t cursor = 0; !keymap_free_step(&table, &cursor, 100);)
        rig_turn();
    table = (struct keymap){0};
    memset(items, 0, sizeof items);
    memset(visits, 0, sizeof visits);
}

static void a_walk_sees_each_lasting_item_once_through_resizes(void **state)
{
    (void)state;
    for (unsigned number = 0; number < STAYING; number++)
        put(number, true);
    unsigned changes = 0;
    size_t largest = 0, smallest_after = SIZE_MAX;
    for (uint64_t cursor = 0; cursor < KEYMAP_END;) {
        cursor = keymap_scan(&table, cursor, count_visit, NULL);
        for (int i = 0; i < 301; i++, changes++)
            put(STAYING + changes % (NUMBERS - STAYING), changes / (NUMBERS - STAYING) % 2 == 0);
        while (table.is_sparse)
            keymap_shrink(&table);
        largest = MAX(largest, keymap_memory(&table));
        if (changes > NUMBERS)
            smallest_after = MIN(smallest_after, keymap_memory(&table));
        rig_turn();
    }
    assert_true(changes > 3 * NUMBERS && largest > 10 * smallest_after);
    for (unsigned number = 0; number < NUMBERS; number++)
        assert_true(number < STAYING ? visits[number] == 1 : visits[number] <= 1);
    discard();
}

static void a_table_that_cannot_resize_stays_whole(void **state)
{
    (void)state;
    uint64_t present = 0;
    for (unsigned step = 0; step < 2 * NUMBERS; step++) {
        unsigned number = step % NUMBERS;
        present -= items[number] != NULL;
        memory_fail_at(2 + random_below(&rig_random, 4));
        put(number, step < NUMBERS || number % 64 == 0);
        if (table.is_sparse)
            keymap_shrink(&table);
        memory_fail_at(0);
        present += items[number] != NULL;
        rig_turn();
    }
    assert_int_equal(table.count, present);
    for (uint64_t cursor = 0; cursor < KEYMAP_END;)
        cursor = keymap_scan(&table, cursor, count_visit, NULL);
    for (unsigned number = 0; number < NUMBERS; number++)
        assert_int_equal(visits[number], items[number] != NULL);
    discard();
}

static void a_random_pick_can_be_any_item(void **state)
{
    (void)state;
    for (unsigned number = 0; number < NUMBERS / 4; number++)
        put(number, true);
    for (unsigned number = 20; number < NUMBERS / 4; number++)
        put(number, false);
    count_visit(keymap_random(&table, &rig_random), NULL);
    while (table.is_sparse)
        keymap_shrink(&table);
    for (int i = 0; i < 20000; i++)
        count_visit(keymap_random(&table, &rig_random), NULL);
    for (unsigned number = 0; number < 20; number++)
        assert_in_range(visits[number], 800, 1200);
    discard();
}

static void a_changed_seqlock_stops_a_lookup(void **state)
{
    (void)state;
    unsigned number = 1;
    put(number, true);
    assert_null(keymap_find(&table, (uint32_t)hash_bytes(key_of(&number)), key_of(&number),
                            (struct seqlock_read){.sequence = &sequence, .seen = sequence + 2},
                            &(struct keymap_spot){0}));
    discard();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_walk_sees_each_lasting_item_once_through_resizes),
        RIG_TEST(a_table_that_cannot_resize_stays_whole),
        RIG_TEST(a_random_pick_can_be_any_item),
        RIG_TEST(a_changed_seqlock_stops_a_lookup),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
