/* Tests the buffer chain against a flat array, and counts its allocations. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "core/base/buffer_chain.h"
#include "core/base/memory.h"
#include "core/base/random.h"

enum { SOURCE_LENGTH = 8 << 20, PIECE_MAX = 40000 };

static size_t random_length(struct random *random, size_t limit)
{
    size_t length = random_below(random, random_below(random, 8) ? 700 : PIECE_MAX);
    return MIN(length, limit);
}

static void check_view(const struct buffer_chain *queue, const char *expected)
{
    struct iovec vectors[4];
    size_t count = buffer_chain_view(queue, vectors, ARRAY_COUNT(vectors)), seen = 0;
    for (size_t i = 0; i < count; i++) {
        assert_true(vectors[i].iov_len > 0);
        assert_memory_equal(vectors[i].iov_base, expected + seen, vectors[i].iov_len);
        seen += vectors[i].iov_len;
    }
    assert_true(seen == queue->length || count == ARRAY_COUNT(vectors));
}

static void test_random_operations_with_failing_allocations(void **state)
{
    (void)state;
    struct random random = {.state = 1};
    struct blob *source = blob_new(SOURCE_LENGTH);
    for (size_t i = 0; i < SOURCE_LENGTH; i++)
        source->data[i] = (char)random_next(&random);
    struct buffer_chain queue = {0};
    size_t front = 0, back = 0, refusals = 0;
    while (back < SOURCE_LENGTH) {
        struct bytes piece = {source->data + back, random_length(&random, SOURCE_LENGTH - back)};
        memory_fail_at(random_below(&random, 4));
        bool taken = random_below(&random, 3) ? buffer_chain_append(&queue, piece)
                                              : buffer_chain_append_blob(&queue, source, piece);
        back += taken ? piece.length : 0;
        refusals += !taken;
        assert_int_equal(queue.length, back - front);

        size_t offset = random_below(&random, queue.length + 1);
        size_t length = random_length(&random, queue.length - offset);
        for (size_t end = offset + length; offset < end; offset += piece.length) {
            piece = buffer_chain_at(&queue, offset);
            assert_in_range(piece.length, 1, queue.length - offset);
            assert_memory_equal(piece.data, source->data + front + offset, piece.length);
        }

        length = random_length(&random, queue.length);
        buffer_chain_drop(&queue, length);
        front += length;
        check_view(&queue, source->data + front);
    }
    memory_fail_at(0);
    assert_true(refusals > 0);
    buffer_chain_clear(&queue);
    buffer_chain_release_cache();
    assert_int_equal(source->refcount, 1);
    assert_int_equal(memory_used(MEMORY_BUFFERS), 0);
    blob_release(source);
}

static void test_steady_use_allocates_nothing(void **state)
{
    (void)state;
    struct buffer_chain queue = {0};
    assert_true(buffer_chain_append(&queue, BYTES("+OK\r\n")));
    buffer_chain_clear(&queue);
    memory_fail_at(1);
    assert_true(buffer_chain_append(&queue, BYTES("+OK\r\n")));
    assert_int_equal(memory_fail_at(0), 1);
    buffer_chain_clear(&queue);
    buffer_chain_release_cache();
}

static void test_a_long_queue_gets_large_chunks(void **state)
{
    (void)state;
    enum { PIECE_LENGTH = 1000, PIECE_COUNT = 8000, ALLOCATIONS_MAX = 120 };
    struct buffer_chain queue = {0};
    char piece[PIECE_LENGTH];
    memory_fail_at(ALLOCATIONS_MAX);
    for (int i = 0; i < PIECE_COUNT; i++) {
        memset(piece, i % 127, sizeof piece);
        assert_true(buffer_chain_append(&queue, (struct bytes){piece, sizeof piece}));
    }
    memory_fail_at(0);
    assert_true((size_t)memory_used(MEMORY_BUFFERS) < queue.length + queue.length / 20);

    size_t offset = 0, wrong_count = 0;
    for (struct bytes front; (front = buffer_chain_front(&queue)).length;) {
        for (size_t i = 0; i < front.length; i++, offset++)
            wrong_count += front.data[i] != (char)(offset / PIECE_LENGTH % 127);
        buffer_chain_drop(&queue, front.length);
    }
    assert_int_equal(offset, PIECE_LENGTH * PIECE_COUNT);
    assert_int_equal(wrong_count, 0);
    buffer_chain_release_cache();
    assert_int_equal(memory_used(MEMORY_BUFFERS), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_operations_with_failing_allocations),
        cmocka_unit_test(test_steady_use_allocates_nothing),
        cmocka_unit_test(test_a_long_queue_gets_large_chunks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
