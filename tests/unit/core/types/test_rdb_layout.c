/* Tests that the layout notation, with which each type describes its RDB encodings, finds the end
 * of a nested value however its bytes arrive. */
#include "core/store/rdb/layout.h"
#include "tests/unit/core/rig.h"

/* Two groups, the first with an empty inner group, and then a string. */
static const char nested[] = "\2"
                             "\1a\0\7"
                             "\2bc\2"
                             "wxyz\0"
                             "WXYZ\3\1\2\3\7"
                             "\3end";
static const char layout[] = "(s(4(l))l)s";

static void finds_the_end_of_a_nested_value_that_arrives_in_parts(void **state)
{
    (void)state;
    size_t length = sizeof nested - 1;
    for (size_t step = 1; step <= length; step++) {
        struct rdb_layout_cursor cursor = {0};
        struct rdb_input input;
        for (size_t received = 0; received < length; received += step) {
            input = rdb_input_of((struct bytes){nested, received});
            rdb_skip_layout(&cursor, &input, layout);
            assert_ptr_equal(input.fault, rdb_is_cut_short);
            assert_in_range(received - cursor.offset, 0, 3); /* at most one part is read again */
        }
        input = rdb_input_of((struct bytes){nested, sizeof nested});
        rdb_skip_layout(&cursor, &input, layout);
        assert_null(input.fault);
        assert_ptr_equal(input.at, nested + length);
        assert_int_equal(cursor.offset + cursor.part + cursor.depth, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(finds_the_end_of_a_nested_value_that_arrives_in_parts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
