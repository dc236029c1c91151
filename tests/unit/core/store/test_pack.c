/* Tests of listpacks against a plain array of strings, and against the bytes that Redis writes. */
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/store/pack/pack.h"
#include "tests/unit/core/rig.h"

enum { ENTRIES_MAX = 40, SPLICED_MAX = 3, LONGEST = 17000 };

static char letters[LONGEST];

static struct bytes any_value(void)
{
    // clang-format off
    static const char *const words[] = {
        "0", "127", "128", "-1", "4095", "4096", "-4096", "-4097", "32767", "32768", "-32768",
        "-32769", "8388607", "8388608", "-8388609", "2147483647", "2147483648", "-2147483649",
        "9223372036854775807", "-9223372036854775808", "9223372036854775808", "007", "-0", "\xff"};
    // clang-format on
    static const size_t lengths[] = {0, 1, 2, 63, 64, 125, 126, 4095, 4096, 16377, 16378, 16379};
    if (random_below(&rig_random, 2))
        return bytes_of(words[random_below(&rig_random, ARRAY_COUNT(words))]);
    return (struct bytes){letters + random_below(&rig_random, 2),
                          lengths[random_below(&rig_random, ARRAY_COUNT(lengths))]};
}

static void expect_entries(const struct pack *pack, const struct bytes *model, size_t count)
{
    assert_true(pack_is_valid(pack_bytes(pack)));
    assert_int_equal(pack_count(pack), count);
    size_t at = PACK_FIRST;
    for (size_t i = 0; i < count; i++) {
        char scratch[INTEGER_TEXT_MAX];
        struct bytes text;
        size_t next = pack_read_text(pack, at, scratch, &text);
        assert_true(bytes_equal(text, model[i]) && pack_equals(pack, at, model[i]));
        assert_int_equal(next, at + pack_entry_size(model[i]));
        assert_int_equal(pack_next(pack, at), next);
        assert_int_equal(pack_previous(pack, next), at);
        assert_int_equal(pack_seek(pack, i), at);
        at = next;
    }
    assert_int_equal(at, pack_end(pack));
    assert_int_equal(pack_seek(pack, count + 1), at);

    struct bytes wanted = any_value();
    size_t stride = 1 + random_below(&rig_random, 3), index = 0;
    while (index < count && !bytes_equal(model[index], wanted))
        index += stride;
    assert_int_equal(pack_find(pack, PACK_FIRST, wanted, stride),
                     index < count ? pack_seek(pack, index) : 0);
}

static void split_and_join(struct pack **pack, const struct bytes *model, size_t count,
                           size_t index)
{
    memory_fail_at(1);
    assert_null(pack_split(pack, pack_seek(*pack, index)));
    struct pack *tail = pack_split(pack, pack_seek(*pack, index));
    expect_entries(*pack, model, index);
    expect_entries(tail, model + index, count - index);
    assert_true(pack_join(pack, tail));
    pack_free(tail);
}

static void changes_match_a_model_and_failures_change_nothing(void **state)
{
    (void)state;
    struct bytes model[ENTRIES_MAX + SPLICED_MAX], values[SPLICED_MAX];
    struct pack *pack = pack_new();
    size_t count = 0, failures = 0;
    for (size_t i = 0; i < LONGEST; i++)
        letters[i] = (char)('a' + i % 26);
    for (int step = 0; step < 10000; step++) {
        size_t index = random_below(&rig_random, count + 1), asked = random_below(&rig_random, 4);
        size_t added = count < ENTRIES_MAX ? random_below(&rig_random, SPLICED_MAX + 1) : 0;
        size_t removed = MIN(asked, count - index);
        for (size_t i = 0; i < added; i++)
            values[i] = any_value();
        memory_fail_at(1);
        if (!pack_splice(&pack, pack_seek(pack, index), asked, values, added)) {
            failures++;
            expect_entries(pack, model, count);
            assert_true(pack_splice(&pack, pack_seek(pack, index), asked, values, added));
        }
        memory_fail_at(0);
        memmove(model + index + added, model + index + removed,
                (count - index - removed) * sizeof *model);
        memcpy(model + index, values, added * sizeof *model);
        count += added - removed;
        if (step % 16 == 0)
            split_and_join(&pack, model, count, random_below(&rig_random, count + 1));
        expect_entries(pack, model, count);
    }
    assert_true(failures > 100);
    pack_free(pack);
}

static struct pack *one_of_each(void)
{
    struct pack *pack = pack_new();
    const struct bytes values[] = {BYTES("hi"), BYTES("5"), BYTES("-2"), BYTES("70000")};
    assert_true(pack_splice(&pack, PACK_FIRST, 0, values, ARRAY_COUNT(values)));
    return pack;
}

static void the_bytes_are_a_listpack(void **state)
{
    (void)state;
    struct pack *pack = one_of_each();
    assert_true(bytes_equal(pack_bytes(pack), BYTES("\x15\0\0\0\4\0\x82hi\3\5\1\xdf\xfe\2"
                                                    "\xf2\x70\x11\1\4\xff")));
    pack_free(pack);
}

static void a_count_may_outgrow_its_field(void **state)
{
    (void)state;
    struct pack *pack = pack_new();
    for (size_t i = 0; i < 70000; i++)
        assert_true(pack_append(&pack, BYTES("1")));
    assert_int_equal(pack_count(pack), 70000);
    assert_int_equal(pack_seek(pack, 69999), pack_previous(pack, pack_end(pack)));
    pack_delete(&pack, PACK_FIRST, 69990);
    assert_int_equal(pack->count, 10);
    assert_true(pack_memory(pack) < 100);
    pack_free(pack);
}

/* Any bytes that pass validation must be readable in both directions without leaving their
 * bounds. */
static void damaged_bytes_are_refused_or_harmless(void **state)
{
    (void)state;
    struct pack *sound = one_of_each();
    size_t refused = 0;
    for (size_t length = 0; length < sound->size; length++)
        assert_false(pack_is_valid((struct bytes){pack_bytes(sound).data, length}));
    for (size_t damage = 0; damage < sound->size * 256U; damage++) {
        char *bytes = memcpy(malloc(sound->size), sound, sound->size);
        bytes[damage / 256] = (char)damage;
        if (pack_is_valid((struct bytes){bytes, sound->size})) {
            struct pack *pack = pack_from_bytes((struct bytes){bytes, sound->size});
            struct pack_entry entry;
            size_t count = 0;
            for (size_t at = PACK_FIRST, next; at != pack_end(pack); at = next, count++) {
                next = pack_read(pack, at, &entry);
                assert_int_equal(pack_previous(pack, next), at);
            }
            assert_int_equal(count, pack_count(pack));
            pack_free(pack);
        } else {
            refused++;
        }
        free(bytes);
    }
    assert_true(refused > 11 * 255);
    pack_free(sound);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(changes_match_a_model_and_failures_change_nothing),
        RIG_TEST(the_bytes_are_a_listpack),
        RIG_TEST(a_count_may_outgrow_its_field),
        RIG_TEST(damaged_bytes_are_refused_or_harmless),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
