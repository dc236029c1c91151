/* Tests of how the arena allocates single pages and runs, and returns them to the system. */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/base/memory.h"
#include "core/store/heap/arena.h"
#include "tests/unit/core/rig.h"

enum { PAGES_MAX = 1024 };

static void *pages[PAGES_MAX];
static size_t page_count;
static bool has_rival;

static void take_page(void)
{
    void *page = arena_take_run(0, 1);
    assert_true(page && page_count < PAGES_MAX);
    pages[page_count++] = page;
}

/* The arena is unlocked during this system call, so another core can allocate a page meanwhile. */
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

/* Each page is marked with its owner, so that overlapping runs are detected. */
static void runs_share_the_pages_and_leave_no_surplus(void **state)
{
    (void)state;
    enum { RUNS = 400, STEPS = 20000 };
    static struct {
        char *start;
        unsigned count;
    } runs[RUNS];
    int64_t used = arena_used_bytes();
    for (size_t step = 0; step < STEPS + RUNS; step++) {
        size_t at = step < STEPS ? random_below(&rig_random, RUNS) : step - STEPS;
        for (size_t i = 0; i < runs[at].count; i++) {
            assert_memory_equal(runs[at].start + i * ARENA_PAGE_BYTES, &at, sizeof at);
            arena_give_page(runs[at].start + i * ARENA_PAGE_BYTES);
        }
        if (step >= STEPS)
            continue;
        runs[at].count = 1 + (unsigned)random_below(&rig_random, ARENA_RUN_PAGES_MAX);
        runs[at].start = arena_take_run(0, runs[at].count);
        assert_in_range(runs[at].start - arena_base, 0,
                        RUNS * ARENA_RUN_PAGES_MAX * ARENA_PAGE_BYTES);
        for (size_t i = 0; i < runs[at].count; i++)
            memcpy(runs[at].start + i * ARENA_PAGE_BYTES, &at, sizeof at);
        if (step % 1000 == 0)
            rig_run_for_ms(3000);
    }
    rig_run_for_ms(3000);
    assert_int_equal(arena_used_bytes(), used);
    assert_true(arena_spare_bytes() <= 2 * MIB);
}

static void the_ends_of_extents_are_released(void **state)
{
    (void)state;
    for (page_count = 0; page_count < PAGES_MAX / 2;)
        pages[page_count++] = arena_take_run(0, 5);
    assert_true(arena_spare_bytes() > 4 * MIB);
    rig_run_for_ms(3000);
    assert_true(arena_spare_bytes() <= 2 * MIB);
}

/* Under a sanitizer, its allocator serves the blocks, and returns exactly the requested size. */
static void no_block_is_larger_than_jemalloc_would_make_it(void **state)
{
    (void)state;
    for (size_t size = 64; size <= 16 * KIB; size++) {
        size_t step = (size_t)1 << (61 - __builtin_clzl(size - 1));
        void *block = memory_alloc(MEMORY_DATA, size);
        assert_in_range(memory_size(block), size, roundup(size, step));
        memory_free(MEMORY_DATA, block);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(pages_are_released_after_two_cores_have_refilled_at_once),
        RIG_TEST(runs_share_the_pages_and_leave_no_surplus),
        RIG_TEST(the_ends_of_extents_are_released),
        RIG_TEST(no_block_is_larger_than_jemalloc_would_make_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
