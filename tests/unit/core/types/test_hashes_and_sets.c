/* Compares hashes and sets with a model of plain arrays, in all their forms, while failing each
 * allocation of each change in turn. */
#include <stdio.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/types/hashes/hash.h"
#include "core/types/sets/set.h"
#include "tests/unit/core/rig.h"

enum { NAMES = 48, ROUNDS = 60, STEPS = 250, TEXT_MAX = 96, TIME_MAX_MS = 40 };

static struct entry {
    char name[TEXT_MAX], value[TEXT_MAX];
    int64_t deadline_ms;
    bool exists, is_seen;
} model[NAMES];

static size_t below(size_t bound)
{
    return random_below(&rig_random, bound);
}

/* Names are integers of every width, but for one in `text_ratio`. */
static void begin_round(size_t text_ratio)
{
    for (int i = 0; i < NAMES; i++) {
        model[i] = (struct entry){0};
        long long number = (i - NAMES / 2) * (i % 7 ? 1LL : i % 2 ? 100003 : 10000000000019);
        snprintf(model[i].name, TEXT_MAX, below(text_ratio) ? "%lld" : "n%lld", number);
    }
}

static struct entry *entry_named(struct bytes name)
{
    size_t i = 0;
    while (!bytes_equal(bytes_of(model[i].name), name))
        assert_true(++i < NAMES);
    assert_true(model[i].exists);
    return &model[i];
}

static void see_member(struct bytes name, void *count)
{
    struct entry *entry = entry_named(name);
    assert_false(entry->is_seen);
    entry->is_seen = true;
    ++*(size_t *)count;
}

static void forget_member(struct bytes name, void *context)
{
    (void)context;
    entry_named(name)->exists = false;
}

/* This also prepares the model for an iteration. */
static size_t model_count(void)
{
    size_t count = 0;
    for (size_t i = 0; i < NAMES; i++) {
        count += model[i].exists;
        model[i].is_seen = false;
    }
    return count;
}

/* ---- Hashes */

static void see_field(const struct hash_field *field, void *count)
{
    see_member(field->name, count);
    assert_true(bytes_equal(field->value, bytes_of(entry_named(field->name)->value)));
    assert_int_equal(field->deadline_ms, entry_named(field->name)->deadline_ms);
}

static void forget_dead_field(const struct hash_field *field, void *now_ms)
{
    assert_in_range(entry_named(field->name)->deadline_ms, 1, *(int64_t *)now_ms - 1);
    forget_member(field->name, NULL);
}

static size_t model_dead_count(int64_t now_ms)
{
    size_t dead = 0;
    for (const struct entry *entry = model; entry < model + NAMES; entry++)
        dead += entry->exists && entry->deadline_ms && entry->deadline_ms < now_ms;
    return dead;
}

static void expect_hash(const struct hash *hash)
{
    size_t count = model_count(), seen = 0;
    int64_t now_ms = (int64_t)below(TIME_MAX_MS + 2), first_ms = 0;
    hash_visit(hash, see_field, &seen);
    assert_int_equal(seen, count);
    assert_int_equal(hash_count(hash), count);
    for (const struct entry *entry = model; entry < model + NAMES; entry++) {
        struct hash_field field;
        assert_int_equal(hash_find(hash, bytes_of(entry->name), &field), entry->exists);
        if (entry->exists && entry->deadline_ms && (!first_ms || entry->deadline_ms < first_ms))
            first_ms = entry->deadline_ms;
    }
    assert_int_equal(hash_first_deadline_ms(hash), first_ms);
    assert_int_equal(hash_expired_count(hash, now_ms), model_dead_count(now_ms));
    assert_int_equal(hash_is_all_expired(hash, now_ms), count && model_dead_count(now_ms) == count);
    if (model_count() > 0)
        hash_pick(hash, &rig_random, see_field, &seen);
}

static void put_field(struct hash **hash, struct entry *entry, int64_t deadline_ms)
{
    char value[TEXT_MAX];
    enum hash_outcome outcome;
    snprintf(value, sizeof value, "%0*d", below(300) ? (int)below(5) : 70, (int)below(5000));
    for (uint64_t nth = 1;; nth++) {
        memory_fail_at(nth);
        outcome = hash_put(hash, bytes_of(entry->name), bytes_of(value), deadline_ms);
        if (outcome != HASH_FAILED)
            break;
        expect_hash(*hash);
    }
    assert_int_equal(outcome, entry->exists ? HASH_REPLACED : HASH_ADDED);
    if (deadline_ms != HASH_KEEP_DEADLINE || !entry->exists)
        entry->deadline_ms = MAX(deadline_ms, 0);
    memcpy(entry->value, value, sizeof value);
    entry->exists = true;
}

/* One change in `persistent_ratio` gives no deadline. */
static void change_hash(struct hash **hash, size_t persistent_ratio)
{
    struct entry *entry = &model[below(NAMES)];
    int64_t deadline_ms = below(persistent_ratio) ? 1 + (int64_t)below(TIME_MAX_MS) : 0;
    size_t choice = below(20);
    memory_fail_at(1);
    if (choice < 8) {
        put_field(hash, entry, choice == 0 ? HASH_KEEP_DEADLINE : deadline_ms);
    } else if (choice < 14 && entry->exists) {
        for (uint64_t nth = 2; !hash_set_deadline(hash, bytes_of(entry->name), deadline_ms);
             nth++) {
            expect_hash(*hash);
            memory_fail_at(nth);
        }
        entry->deadline_ms = deadline_ms;
    } else if (choice < 19) {
        assert_int_equal(hash_remove(hash, bytes_of(entry->name)), entry->exists);
        entry->exists = false;
    } else {
        size_t dead = model_dead_count(deadline_ms);
        assert_int_equal(hash_remove_expired(hash, deadline_ms, 3, forget_dead_field, &deadline_ms),
                         MIN(dead, 3));
    }
    memory_fail_at(0);
}

static void hashes_match_a_model(void **state)
{
    (void)state;
    static const size_t lasting_ratios[] = {1, 2, 1000};
    for (size_t round = 0; round < ROUNDS; round++) {
        struct hash *hash = hash_new(), *copy = NULL;
        rig_set("hash-max-listpack-entries", round % 2 ? "12" : "512");
        begin_round(2);
        for (int step = 0; step < STEPS; step++) {
            change_hash(&hash, lasting_ratios[round % 3]);
            expect_hash(hash);
        }
        assert_true(round % 2 == 0 || hash_is_table(hash));
        for (uint64_t nth = 1; !copy; nth++) {
            memory_fail_at(nth);
            copy = hash_copy(hash);
        }
        memory_fail_at(0);
        while (!hash_free_step(hash, 2)) {
        }
        expect_hash(copy);
        hash_free(copy);
    }
}

/* ---- Sets */

static void expect_set(const struct set *set)
{
    size_t count = model_count(), seen = 0;
    set_visit(set, see_member, &seen);
    assert_int_equal(seen, count);
    assert_int_equal(set_count(set), count);
    for (const struct entry *entry = model; entry < model + NAMES; entry++)
        assert_int_equal(set_contains(set, bytes_of(entry->name)), entry->exists);
}

static void change_set(struct set **set)
{
    struct entry *entry = &model[below(NAMES)];
    size_t choice = below(10);
    memory_fail_at(1);
    if (choice < 6) {
        enum set_outcome outcome;
        for (uint64_t nth = 2; (outcome = set_add(set, bytes_of(entry->name))) == SET_FAILED;
             nth++) {
            expect_set(*set);
            memory_fail_at(nth);
        }
        assert_int_equal(outcome, entry->exists ? SET_PRESENT : SET_ADDED);
        entry->exists = true;
    } else if (choice < 9 || model_count() == 0) {
        assert_int_equal(set_remove(set, bytes_of(entry->name)), entry->exists);
        entry->exists = false;
    } else {
        set_pop(set, &rig_random, forget_member, NULL);
    }
    memory_fail_at(0);
}

static void sets_match_a_model(void **state)
{
    (void)state;
    static const char *const forms[] = {"intset", "hashtable", "listpack", "hashtable"};
    for (size_t round = 0; round < ROUNDS; round++) {
        struct set *set = set_new(), *copy = NULL;
        rig_set("set-max-intset-entries", round % 2 ? "12" : "512");
        rig_set("set-max-listpack-entries", round % 2 ? "12" : "128");
        begin_round(round % 4 < 2 ? SIZE_MAX : 4);
        for (int step = 0; step < STEPS; step++) {
            change_set(&set);
            expect_set(set);
        }
        assert_string_equal(set_encoding(set), forms[round % 4]);
        for (uint64_t nth = 1; !copy; nth++) {
            memory_fail_at(nth);
            copy = set_copy(set);
        }
        memory_fail_at(0);
        while (!set_free_step(set, 2)) {
        }
        expect_set(copy);
        set_free(copy);
    }
}

/* ---- Commands */

static void a_command_without_memory_says_so_and_leaves_no_empty_key(void **state)
{
    (void)state;
    // clang-format off
    static const char *const commands[] = {
        "HSET new a 1 b 2", "HSET hash c 1 d 2 e 3", "HINCRBYFLOAT new a 1.5",
        "HEXPIRE hash 100 FIELDS 2 a b", "HSETEX new EX 100 FIELDS 2 a 1 b 2",
        "HGETEX hash EX 100 FIELDS 1 a", "HRANDFIELD hash -9 WITHVALUES", "HSCAN hash 0",
        "SADD new a 1 b c d", "SMOVE set new 1", "SUNION set other", "SUNIONSTORE new set other",
        "SDIFFSTORE new set other", "SRANDMEMBER set -5", "COPY hash new", "COPY set new",
        "SETBIT new 90000 1", "BITOP OR new sketch sketch", "BITFIELD new SET u8 0 1",
        "PFADD sketch x y z", "PFCOUNT sketch", "PFMERGE new sketch"};
    // clang-format on
    rig_set("hash-max-listpack-entries", "3");
    rig_set("set-max-listpack-entries", "3");
    for (size_t i = 0; i < ARRAY_COUNT(commands); i++) {
        for (uint64_t nth = 1, left = 0; left == 0; nth++) {
            ask("FLUSHALL");
            ask("HSET hash a 1 b 2");
            ask("SADD set 1 2 3");
            ask("SADD other 3 x");
            ask("PFADD sketch a");
            memory_fail_at(nth);
            const char *reply = ask("%s", commands[i]);
            left = memory_fail_at(0);
            assert_true(reply[0] != '-' || (left == 0 && strstr(reply, "memory")));
            assert_string_equal(ask("HMGET hash a b"), "*2\r\n$1\r\n1\r\n$1\r\n2\r\n");
            assert_true(strcmp(ask("SISMEMBER set 1"), ":1\r\n") == 0 ||
                        integer_in(ask("SISMEMBER new 1")) == 1);
            assert_true(integer_in(ask("EXISTS new")) == 0 ||
                        (strcmp(ask("HLEN new"), ":0\r\n") != 0 &&
                         strcmp(ask("SCARD new"), ":0\r\n") != 0));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(hashes_match_a_model),
        RIG_TEST(sets_match_a_model),
        RIG_TEST(a_command_without_memory_says_so_and_leaves_no_empty_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
