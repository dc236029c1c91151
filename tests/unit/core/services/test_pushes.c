/* Pub/sub, events and tracking, in cases that need a failing allocator or a controlled clock. */
#include "tests/unit/core/rig.h"

#include "core/base/memory.h"

enum { STORM_KEYS = 20000 };

static void say(struct peer *peer, const char *request)
{
    peer_send(peer, bytes_of(request));
    rig_settle();
}

static bool has_heard(struct peer *peer, const char *text)
{
    return strstr(buffer_string(&peer->received), text);
}

/* Whichever allocation fails, the client is refused, or closed, or told. */
static void fail_each_allocation(const char *preparation, const char *change, const char *news)
{
    size_t told = 0, failed = 0;
    for (uint64_t nth = 1, unspent = 0; !unspent; nth++) {
        struct peer peer;
        ask("FLUSHALL");
        peer_connect(&peer);
        say(&peer, "HELLO 3\n");
        memory_fail_at(nth);
        say(&peer, preparation);
        bool is_changed = ask("%s", change)[0] != '-';
        rig_settle();
        unspent = memory_fail_at(0);
        if (has_heard(&peer, news))
            told++;
        else if (!is_changed || peer.is_closed || has_heard(&peer, "-OOM") ||
                 has_heard(&peer, "-ERR the server has no memory"))
            failed++;
        else
            fail_msg("no news of %s, with allocation %d failing", change, (int)nth);
        peer_close(&peer);
        rig_settle();
    }
    assert_true(told > 0 && failed > 0);
    const char *const gauges[] = {
        "pubsub_channels",      "pubsub_patterns",     "pubsub_clients",         "tracking_clients",
        "tracking_total_items", "tracking_total_keys", "tracking_total_prefixes"};
    for (size_t i = 0; i < ARRAY_COUNT(gauges); i++)
        assert_int_equal(rig_metric(gauges[i]), 0);
}

static void nothing_is_missed_silently_for_lack_of_memory(void **state)
{
    (void)state;
    fail_each_allocation("SUBSCRIBE a b\n", "PUBLISH b hello", "hello");
    fail_each_allocation("PSUBSCRIBE a* b*\n", "PUBLISH b hello", "hello");
    fail_each_allocation("CLIENT TRACKING ON\nGET k\n", "SET k v", "invalidate");
    fail_each_allocation("CLIENT TRACKING ON\nGET k\n", "FLUSHALL", "invalidate");
    fail_each_allocation("CLIENT TRACKING ON BCAST PREFIX j PREFIX k\n", "SET k v", "invalidate");
}

static void brew_storm(struct peer *subscriber)
{
    rig_set("notify-keyspace-events", "Ex");
    rig_set("client-output-buffer-limit", "pubsub 400kb 0 0");
    for (int i = 0; i < STORM_KEYS; i++)
        ask("SET key:%05d v PX 100", i);
    peer_connect(subscriber);
    say(subscriber, "SUBSCRIBE __keyevent@0__:expired\n");
    subscriber->received.length = 0;
    subscriber->hoards = true;
    rig_set_tick_ns(1000);
    rig_run_for_ms(200);
}

static void an_event_leaves_in_the_millisecond_after_its_deadline(void **state)
{
    (void)state;
    struct peer subscriber;
    rig_set("notify-keyspace-events", "Ex");
    peer_connect(&subscriber);
    say(&subscriber, "PSUBSCRIBE *\n");
    ask("SET brief v PX 5000");
    rig_run_for_ms(4999);
    assert_false(has_heard(&subscriber, "brief"));
    rig_run_for_ms(3);
    assert_true(has_heard(&subscriber, "brief"));
    peer_close(&subscriber);
}

static void mass_expiry_is_throttled_to_its_reader(void **state)
{
    (void)state;
    struct peer subscriber;
    brew_storm(&subscriber);
    int seconds = 0;
    for (; integer_in(ask("DBSIZE")) > 0; seconds++) {
        assert_int_equal(rig_metric("expiry_awaited_clients"), 1);
        subscriber.stream.queued_bytes -= 50000;
        rig_run_for_ms(1000);
    }
    assert_true(seconds > 10 && !subscriber.is_closed);
    assert_int_equal(subscriber.received.length,
                     STORM_KEYS * strlen("*3\r\n$7\r\nmessage\r\n$22\r\n__keyevent@0__:expired\r\n"
                                         "$9\r\nkey:00000\r\n"));
    peer_close(&subscriber);
}

static void mass_expiry_stops_waiting_for_a_stuck_reader(void **state)
{
    (void)state;
    struct peer subscriber;
    brew_storm(&subscriber);
    rig_run_for_ms(1500);
    assert_true(!subscriber.is_closed && integer_in(ask("DBSIZE")) > STORM_KEYS / 2);
    rig_run_for_ms(1000);
    assert_true(subscriber.is_closed && integer_in(ask("DBSIZE")) == 0);
    peer_close(&subscriber);
}

static void expiry_does_not_wait_for_readers_of_other_channels(void **state)
{
    (void)state;
    struct peer subscriber;
    rig_set("notify-keyspace-events", "Ex");
    rig_set("client-output-buffer-limit", "pubsub 0 4kb 60");
    peer_connect(&subscriber);
    say(&subscriber, "PSUBSCRIBE news*\n");
    subscriber.hoards = true;
    ask("PUBLISH news %05000d", 0);
    ask("SET brief v PX 10");
    rig_run_for_ms(20);
    assert_int_equal(integer_in(ask("DBSIZE")), 0);
    rig_run_for_ms(59000);
    assert_false(subscriber.is_closed);
    rig_run_for_ms(2000);
    assert_true(subscriber.is_closed);
    peer_close(&subscriber);
}

static void commands_wait_while_a_push_queue_overflows(void **state)
{
    (void)state;
    enum { KEY_BYTES = 6 * MIB };
    struct peer subscriber, writer;
    struct buffer requests = {0};
    rig_set("notify-keyspace-events", "KE$");
    peer_connect(&subscriber);
    peer_connect(&writer);
    say(&subscriber, "PSUBSCRIBE * _*\n");
    for (int i = 0; i < 2; i++)
        buffer_printf(&requests, "*2\r\n$4\r\nINCR\r\n$%d\r\n%0*d\r\n", KEY_BYTES, KEY_BYTES, 0);
    peer_send(&writer, buffer_bytes(&requests));
    assert_string_equal(buffer_string(&writer.received), ":1\r\n");
    rig_settle();
    assert_string_equal(buffer_string(&writer.received), ":1\r\n:2\r\n");
    assert_true(subscriber.received.length > 8 * (size_t)KEY_BYTES);
    buffer_free(&requests);
    peer_close(&writer);
    peer_close(&subscriber);
}

static void a_message_to_many_is_delivered_in_slices_and_before_later_replies(void **state)
{
    (void)state;
    enum { READERS = 2000 };
    static struct peer readers[READERS];
    struct peer *last = &readers[READERS - 1];
    for (size_t i = 0; i < READERS; i++) {
        peer_connect(&readers[i]);
        say(&readers[i], i % 2 ? "HELLO 3\nSUBSCRIBE c\n" : "SUBSCRIBE c\n");
        readers[i].received.length = 0;
    }
    assert_int_equal(integer_in(ask("PUBLISH c hi")), READERS);
    assert_int_equal(last->received.length, 0);
    size_t next = 0;
    while (readers[next].received.length)
        next++;
    readers[next].stream.handler->on_closed(&readers[next].stream, "closed by the test");
    readers[next].is_closed = true;
    say(last, "PING\n");
    assert_string_equal(buffer_string(&last->received),
                        ">3\r\n$7\r\nmessage\r\n$1\r\nc\r\n$2\r\nhi\r\n+PONG\r\n");
    for (size_t i = 0; i < READERS; i++) {
        assert_int_equal(has_heard(&readers[i], i % 2 ? ">3\r\n$7" : "*3\r\n$7"), i != next);
        peer_close(&readers[i]);
    }
}

static void invalidate_many(const char *change, const char *news)
{
    enum { READERS = 2000 };
    static struct peer readers[READERS];
    struct peer *last = &readers[READERS - 1], alone;
    for (size_t i = 0; i < READERS; i++) {
        peer_connect(&readers[i]);
        say(&readers[i], "HELLO 3\nCLIENT TRACKING ON BCAST PREFIX key\n");
        readers[i].received.length = 0;
    }
    peer_connect(&alone);
    say(&alone, "HELLO 3\nCLIENT TRACKING ON BCAST PREFIX k\n");
    ask("%s", change);
    while (!readers[0].received.length)
        rig_turn();
    assert_int_equal(last->received.length, 0);
    size_t next = 0;
    while (readers[next].received.length)
        next++;
    readers[next].stream.handler->on_closed(&readers[next].stream, "closed by the test");
    readers[next].is_closed = true;
    peer_close(&alone);
    say(last, "PING\n");
    assert_true(has_heard(last, "\r\n+PONG"));
    for (size_t i = 0; i < READERS; i++) {
        assert_int_equal(has_heard(&readers[i], news), i != next);
        peer_close(&readers[i]);
    }
}

static void an_invalidation_to_many_is_delivered_in_slices(void **state)
{
    (void)state;
    invalidate_many("SET key v", "$3\r\nkey\r\n");
    invalidate_many("FLUSHDB", "invalidate\r\n_\r\n");
}

static void reset_and_a_transaction_lose_no_message(void **state)
{
    (void)state;
    struct peer peer;
    peer_connect(&peer);
    say(&peer, "HELLO 3\nSUBSCRIBE c\nMULTI\nPUBLISH c one\nUNSUBSCRIBE\nEXEC\nECHO next\n");
    assert_true(has_heard(&peer, "one\r\n$4\r\nnext"));
    say(&peer, "SUBSCRIBE c\nPUBLISH c two\nRESET\n");
    assert_true(has_heard(&peer, "two\r\n+RESET"));
    assert_int_equal(integer_in(ask("PUBLISH c three")), 0);
    peer_close(&peer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(nothing_is_missed_silently_for_lack_of_memory),
        RIG_TEST(an_event_leaves_in_the_millisecond_after_its_deadline),
        RIG_TEST(mass_expiry_is_throttled_to_its_reader),
        RIG_TEST(mass_expiry_stops_waiting_for_a_stuck_reader),
        RIG_TEST(expiry_does_not_wait_for_readers_of_other_channels),
        RIG_TEST(a_message_to_many_is_delivered_in_slices_and_before_later_replies),
        RIG_TEST(an_invalidation_to_many_is_delivered_in_slices),
        RIG_TEST(reset_and_a_transaction_lose_no_message),
        RIG_TEST(commands_wait_while_a_push_queue_overflows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
