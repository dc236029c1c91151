/* Many blocked readers of one stream cost wake-ups in proportion to their number. */
#include <stdio.h>

#include "core/services/blocking/waiter.h"
#include "tests/unit/core/rig.h"

enum { READERS = 10000 };

static struct peer readers[READERS];
static size_t wakeup_count;

// NOLINTBEGIN: the linker chooses these names
void __real_wakeup_issue(struct place *place);
void __wrap_wakeup_issue(struct place *place);

void __wrap_wakeup_issue(struct place *place)
{
    wakeup_count++;
    __real_wakeup_issue(place);
}
// NOLINTEND

static void block_readers(const char *request)
{
    rig_set("maxclients", "20000");
    ask("XGROUP CREATE s g $ MKSTREAM");
    for (size_t i = 0; i < READERS; i++) {
        peer_connect(&readers[i]);
        peer_send(&readers[i], bytes_of(request));
    }
    assert_int_equal(rig_metric("blocked_clients"), READERS);
    wakeup_count = 0;
}

/* Checks that reader `i` has received the entry whose ID is 1 + i * `id_step`. */
static void check_and_close_readers(size_t id_step)
{
    char id[32];
    assert_in_range(wakeup_count, READERS, 2 * READERS);
    for (size_t i = 0; i < READERS; i++) {
        snprintf(id, sizeof id, "\n%zu-0\r", 1 + i * id_step);
        assert_non_null(strstr(buffer_string(&readers[i].received), id));
        peer_close(&readers[i]);
    }
}

static void one_entry_serves_every_plain_reader(void **state)
{
    (void)state;
    block_readers("XREAD BLOCK 0 STREAMS s $\r\n");
    ask("XADD s 1 f v");
    rig_settle();
    check_and_close_readers(0);
}

static void an_entry_does_not_wake_the_whole_group(void **state)
{
    (void)state;
    block_readers("XREADGROUP GROUP g c BLOCK 0 STREAMS s >\r\n");
    for (size_t id = 1; id <= READERS; id++) {
        ask("XADD s %zu f v", id);
        rig_settle();
        assert_in_range(wakeup_count, id, 2 * id);
    }
    check_and_close_readers(1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(one_entry_serves_every_plain_reader),
        RIG_TEST(an_entry_does_not_wake_the_whole_group),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
