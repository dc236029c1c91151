/* Tests that the wheels stay bounded while expiry is held, as it always is on a replica. Nothing
 * takes entries out of the wheels then. */
#include "core/store/expiry/expiry.h"
#include "tests/unit/core/rig.h"

enum { LASTING_KEYS = 100, PASSING_KEYS = 200000 };

static void keys_that_come_and_go_leave_memory_flat(void **state)
{
    (void)state;
    expiry_hold(HOLD_FOR_REPLICA, true);
    for (int i = 0; i < LASTING_KEYS; i++)
        ask("SET lasting:%d v PX 5000", i);
    int64_t before = rig_metric("used_memory");
    for (int i = 0; i < PASSING_KEYS; i++) {
        ask("SET passing:%d v PX 1000", i);
        ask("DEL passing:%d", i);
    }
    int64_t growth = rig_metric("used_memory") - before;
    expiry_hold(HOLD_FOR_REPLICA, false);
    assert_in_range(growth, 0, PASSING_KEYS); /* an expiry entry is four bytes */

    rig_run_for_ms(4900);
    assert_int_equal(integer_in(ask("DBSIZE")), LASTING_KEYS);
    rig_run_for_ms(200);
    assert_int_equal(integer_in(ask("DBSIZE")), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {RIG_TEST(keys_that_come_and_go_leave_memory_flat)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
