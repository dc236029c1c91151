/* Tests how strings that replies or several keys share, and large copies, count against
 * maxmemory. */
#include "core/base/memory.h"
#include "core/engine/reply.h"
#include "core/store/keyspace/key.h"
#include "tests/unit/core/rig.h"

enum { LENGTH = 4 * MIB };

static struct blob *blob_of(const char *name)
{
    struct key key;
    key_find(&key, 0, (struct bytes){name, strlen(name)});
    return item_object(key.item);
}

/* Returns the unsent reply of a client that has read the first `length` bytes of a key. */
static struct reply unsent_reply(const char *name, size_t length)
{
    struct reply reply = {.protocol = 2};
    reply_blob(&reply, blob_of(name), (struct bytes){blob_of(name)->data, length});
    return reply;
}

static void versions_that_only_replies_hold_are_not_data(void **state)
{
    (void)state;
    enum { READERS = 8 };
    struct reply replies[READERS];
    rig_set("maxmemory", "12mb");
    rig_set("maxmemory-policy", "allkeys-lru");
    ask("SET bystander v");
    ask("SETRANGE text %d x", LENGTH - 1);
    int64_t data = memory_used(MEMORY_DATA), buffers = memory_used(MEMORY_BUFFERS);
    for (int i = 0; i < READERS; i++) {
        ask("SETRANGE text 0 %d", i);
        replies[i] = unsent_reply("text", LENGTH);
    }
    assert_int_equal(memory_used(MEMORY_DATA), data);
    ask("DEL text");
    rig_settle();
    assert_int_equal(rig_metric("evicted_keys"), 0);
    assert_true(memory_used(MEMORY_DATA) < MIB);
    assert_true(memory_used(MEMORY_BUFFERS) >= buffers + (int64_t)READERS * LENGTH);
    for (int i = 0; i < READERS; i++) {
        size_t count;
        assert_int_equal(reply_splices(&replies[i], &count)->part.data[0], '0' + i);
        reply_free(&replies[i]);
    }
    assert_true(memory_used(MEMORY_BUFFERS) < buffers + MIB);
}

static void a_small_part_holds_no_reference(void **state)
{
    (void)state;
    ask("SETRANGE text %d x", LENGTH - 1);
    struct reply reply = unsent_reply("text", LENGTH / 16);
    assert_int_equal(blob_of("text")->refcount, 1);
    reply_free(&reply);
}

static void appending_copies_only_what_another_holder_would_see(void **state)
{
    (void)state;
    ask("SETRANGE text %d x", LENGTH - 1);
    ask("APPEND text grown");
    struct blob *blob = blob_of("text");
    struct reply reply = unsent_reply("text", LENGTH);
    ask("APPEND text more");
    ask("SETRANGE text %d more", LENGTH + 100);
    ask("SETBIT text %d 1", 8 * (LENGTH + 200));
    assert_ptr_equal(blob_of("text"), blob);

    blob_hold(blob);
    ask("APPEND text more");
    assert_int_equal(blob->length, LENGTH + 201);
    blob_release(blob);
    reply_free(&reply);

    ask("COPY text twin");
    ask("APPEND text more");
    assert_int_equal(integer_in(ask("STRLEN twin")), LENGTH + 205);
}

static void each_copy_counts_in_full(void **state)
{
    (void)state;
    rig_set("maxmemory", "30mb");
    ask("SETRANGE text %d x", LENGTH - 1);
    int copies = 0;
    while (copies < 100 && ask("COPY text copy%d", copies)[0] == ':')
        copies++;
    assert_in_range(copies, 4, 6);
    assert_in_range(memory_used(MEMORY_DATA), (copies + 1) * LENGTH, 30 * MIB);
    assert_string_equal(ask("COPY text copy0 REPLACE"), ":1\r\n");
}

static void fill(int megabytes, const char *options)
{
    for (int i = 0; i < megabytes * 500; i++)
        ask("SET filler%d %02000d %s", i, i, options);
}

static void large_copies_make_room_first(void **state)
{
    (void)state;
    rig_set("maxmemory", "24mb");
    rig_set("maxmemory-policy", "volatile-lru");
    ask("SETRANGE text %d x", LENGTH - 100);
    fill(24, "EX 1000");
    assert_string_equal(ask("COPY text copy"), ":1\r\n");
    assert_int_equal(ask("BITOP NOT inverse text")[0], ':');
    assert_int_equal(ask("SETRANGE sparse %d x", LENGTH - 100)[0], ':');
    assert_string_equal(ask("COPY text fifth"), ":1\r\n");
    assert_memory_equal(ask("SETRANGE too_much %d x", 2 * LENGTH), "-OOM", 4);
    assert_true(memory_used(MEMORY_DATA) <= 24 * MIB);
}

static void a_copy_that_cannot_fit_beside_its_source_evicts_nothing(void **state)
{
    (void)state;
    rig_set("maxmemory", "7mb");
    rig_set("maxmemory-policy", "allkeys-lru");
    ask("SETRANGE text %d x", LENGTH - 100);
    fill(1, "");
    assert_memory_equal(ask("COPY text copy"), "-OOM", 4);
    rig_settle();
    assert_int_equal(rig_metric("evicted_keys"), 0);
}

static void a_large_result_that_does_not_fit_is_refused(void **state)
{
    (void)state;
    for (int i = 0; i < 4000; i++) {
        ask("SADD set %01000d", i);
        ask("ZADD zset 1 %01000d", i);
    }
    rig_set("maxmemory", "10mb");
    assert_memory_equal(ask("SUNIONSTORE result set"), "-OOM", 4);
    assert_memory_equal(ask("ZRANGESTORE result zset 0 -1"), "-OOM", 4);
    assert_int_equal(integer_in(ask("EXISTS result")), 0);
    assert_int_equal(integer_in(ask("SUNIONSTORE set set")), 4000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(versions_that_only_replies_hold_are_not_data),
        RIG_TEST(a_small_part_holds_no_reference),
        RIG_TEST(appending_copies_only_what_another_holder_would_see),
        RIG_TEST(each_copy_counts_in_full),
        RIG_TEST(large_copies_make_room_first),
        RIG_TEST(a_copy_that_cannot_fit_beside_its_source_evicts_nothing),
        RIG_TEST(a_large_result_that_does_not_fit_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
