/* Free pages go back to the system. */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/heap/arena.h"
#include "tests/unit/core/rig.h"

enum { PAGES_MAX = 1024 };

static void *pages[PAGES_MAX];
static size_t page_count;
static bool has_rival;

static void take_page(void)
{
    void *page = arena_take_page();
    assert_true(page && page_count < PAGES_MAX);
    pages[page_count++] = page;
}

/* The arena is unlocked while the kernel works, which is when another core can come for a page. */
int madvise(void *address, size_t length, int advice) // NOLINT(readability-inconsistent-*): libc's
{
    if (advice == MADV_HUGEPAGE && has_rival) {
        has_rival = false;
        take_page();
    }
    return (int)syscall(SYS_madvise, address, length, advice);
}

static void pages_are_released_after_two_cores_have_refilled_at_once(void **state)
{
    (void)state;
    while (page_count < PAGES_MAX / 2)
        take_page();
    for (has_rival = true; has_rival;)
        take_page();
    while (page_count > 0)
        arena_give_page(pages[--page_count]);
    assert_true(arena_spare_bytes() > 16 * MIB);
    rig_run_for_ms(5000);
    assert_true(arena_spare_bytes() <= 2 * MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(pages_are_released_after_two_cores_have_refilled_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
