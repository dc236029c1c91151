/* Tests that a change to an ACL user is atomic when memory runs out. */
#include "core/base/memory.h"
#include "tests/unit/core/rig.h"

static struct buffer list_users(void)
{
    struct buffer list = {0};
    buffer_append(&list, bytes_of(ask("ACL LIST")));
    return list;
}

/* Fails each allocation in turn, and checks that the change is applied either fully or not at
 * all. */
static void assert_all_or_nothing(const char *change, const char *undo)
{
    struct buffer before = list_users();
    assert_string_equal(ask("%s", change), "+OK\r\n");
    struct buffer after = list_users();
    assert_string_not_equal(buffer_string(&before), buffer_string(&after));
    uint64_t left = 0, refusals = 0;
    for (uint64_t nth = 1; left == 0; nth++) {
        struct peer peer;
        ask("%s", undo);
        peer_connect(&peer);
        memory_fail_at(nth);
        peer_send(&peer, bytes_of(change));
        peer_send(&peer, BYTES("\r\n"));
        left = memory_fail_at(0);
        rig_settle();
        bool is_refused = strcmp(ask("ACL LIST"), buffer_string(&before)) == 0;
        assert_string_equal(ask("ACL LIST"), buffer_string(is_refused ? &before : &after));
        assert_false(is_refused && buffer_string(&peer.received)[0] == '+');
        refusals += is_refused;
        peer_close(&peer);
    }
    assert_true(refusals > 3);
    buffer_free(&before);
    buffer_free(&after);
}

static void test_a_user_change_is_atomic(void **state)
{
    (void)state;
    assert_all_or_nothing("ACL SETUSER app on >a ~k &c +@all -get ( +set ~s )", "ACL DELUSER app");
    assert_all_or_nothing("ACL SETUSER app >b (+del)",
                          "ACL SETUSER app reset on >a ~k &c +@all -get ( +set ~s )");
    ask("ACL SETUSER default -keys");
    assert_all_or_nothing("CONFIG SET requirepass secret", "CONFIG SET requirepass \"\"");
    ask("CONFIG SET requirepass \"\"");
}

int main(void)
{
    const struct CMUnitTest tests[] = {RIG_TEST(test_a_user_change_is_atomic)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
