/* What TLS does when memory runs out, time passes, or closed connections pile up. */
#include "core/base/buffer_chain.h"
#include "core/base/memory.h"
#include "core/runtime/settings/staged.h"
#include "dataplane/tls/tls.h"
#include "tests/unit/dataplane/tls/wire.h"

enum { SAMPLE_STRIDE = 7, RELOAD_STRIDE = 31 };

static struct wire wire;

static int64_t held_bytes(void)
{
    buffer_chain_release_cache();
    return memory_used(MEMORY_BUFFERS);
}

/* Fails every `stride`th allocation of `attempt`, one per run; a handshake makes about a thousand.
 * `attempt` opens the wire and returns whether it succeeded. */
static void fail_allocations(bool (*attempt)(void), unsigned stride)
{
    unsigned refusals = 0;
    assert_true(attempt());
    wire_close(&wire);
    int64_t before = held_bytes();
    for (uint64_t nth = 1, left = 0; !left; nth += stride) {
        memory_fail_at(nth);
        bool has_succeeded = attempt();
        left = memory_fail_at(0);
        assert_true(has_succeeded || !left);
        refusals += !has_succeeded;
        wire_close(&wire);
        assert_int_equal(rig_metric("tls_connections"), 0);
    }
    assert_true(refusals > 10);
    assert_true(held_bytes() - before < 16 * KIB); /* OpenSSL keeps its queue of errors */
}

static int version;

/* The reply is whole, or else the connection has ended or the server has said why not. */
static bool fetch_value(void)
{
    wire_accept(&wire, version, NULL);
    wire_say(&wire, "GET k\r\n");
    if (wire.heard.length == strlen("$40000\r\n\r\n") + 40000) {
        assert_memory_equal(wire.heard.data + wire.heard.length - 5, "end\r\n", 5);
        return true;
    }
    assert_true(wire.transport.is_closed || strncmp(buffer_string(&wire.heard), "-OOM", 4) == 0);
    return false;
}

static void test_a_client_is_served_or_dropped_whichever_allocation_fails(void **state)
{
    (void)state;
    assert_string_equal(ask("SETRANGE k 39997 end"), ":40000\r\n");
    version = TLS1_3_VERSION;
    fail_allocations(fetch_value, 1);
    version = TLS1_2_VERSION;
    fail_allocations(fetch_value, SAMPLE_STRIDE);
    assert_true(rig_metric("tls_refused_no_memory") > 0);
}

static void test_a_reload_without_memory_says_so_and_harms_nothing(void **state)
{
    (void)state;
    unsigned refusals = 0;
    for (uint64_t nth = 1, left = 0; !left; nth += nth < 100 ? 1 : RELOAD_STRIDE) {
        struct buffer error = {0};
        memory_fail_at(nth);
        bool has_loaded = staged_check(&error);
        left = memory_fail_at(0);
        assert_true(has_loaded || (error.length && !left));
        refusals += !has_loaded;
        buffer_free(&error);
    }
    assert_true(refusals > 10);
    wire_accept(&wire, TLS1_3_VERSION, NULL);
    wire_say(&wire, "PING\r\n");
    assert_string_equal(buffer_string(&wire.heard), "+PONG\r\n");
    wire_close(&wire);
}

static struct stream *outgoing;

static void on_closed(struct stream *stream, const char *cause)
{
    assert_true(stream == outgoing && cause);
    outgoing = NULL;
}

static const char *peer_name(const struct stream *stream)
{
    return stream->user;
}

/* Returns whether data was sent to the test's server when it was expected under that name. */
static bool sends_data_to(char *name)
{
    static const struct stream_handler handler = {.on_closed = on_closed, .peer_name = peer_name};
    wire_listen(&wire);
    outgoing = tls_connect(wire_connector, (struct endpoint){0}, &handler, name);
    if (!outgoing)
        return false;
    if (outgoing->ops->write(outgoing, BYTES("secret"))) {
        wire.transport.stream.handler->on_connected(&wire.transport.stream);
        wire_settle(&wire);
    }
    bool was_told = strcmp(buffer_string(&wire.heard), "secret") == 0;
    if (outgoing)
        outgoing->ops->abort(outgoing);
    return was_told;
}

static bool reach_the_right_peer(void)
{
    return sends_data_to((char[]){CERTIFIED_NAME});
}

static bool refuse_the_wrong_peer(void)
{
    int64_t before = rig_metric("tls_refused_bad_certificate");
    assert_false(sends_data_to((char[]){"other.test"}));
    return rig_metric("tls_refused_bad_certificate") > before;
}

static void test_only_the_right_peer_is_told_anything_whichever_allocation_fails(void **state)
{
    (void)state;
    fail_allocations(reach_the_right_peer, SAMPLE_STRIDE);
    fail_allocations(refuse_the_wrong_peer, 1);
}

/* Connects and returns whether the client was served. Replaces `session` with the new one. */
static bool is_served(SSL_SESSION **session)
{
    wire_accept(&wire, TLS1_3_VERSION, *session);
    wire_say(&wire, "PING\r\n");
    bool has_answer = wire.heard.length;
    SSL_SESSION_free(*session);
    *session = SSL_get1_session(wire.ssl);
    wire_close(&wire);
    return has_answer;
}

static void test_tickets_do_not_keep_an_expired_certificate_alive(void **state)
{
    (void)state;
    SSL_SESSION *session = NULL;
    assert_true(is_served(&session));
    wire_pass_s(CERTIFICATE_LIFE_S * 2 / 3);
    assert_true(is_served(&session));
    assert_int_equal(rig_metric("tls_handshakes_resumed"), 1);
    wire_pass_s(CERTIFICATE_LIFE_S * 2 / 3);
    assert_false(is_served(&session));
    assert_int_equal(rig_metric("tls_refused_bad_certificate"), 1);
    SSL_SESSION_free(session);
}

static void test_closed_connections_are_bounded_in_memory_and_time(void **state)
{
    (void)state;
    enum { COUNT = 12, KEPT = 256 / 30 + 1 };
    struct wire wires[COUNT];
    rig_set("maxmemory-clients", "0");
    ask("SETRANGE k %zu x", (size_t)(30 * MIB));
    for (int i = 0; i < COUNT; i++) {
        wire_accept(&wires[i], TLS1_3_VERSION, NULL);
        wires[i].transport.hoards = true;
        wire_say(&wires[i], "GET k\r\n");
        ask("CONFIG SET timeout 1");
        rig_run_for_ms(2100);
        wire_settle(&wires[i]);
    }
    for (int i = 0; i < COUNT; i++)
        assert_int_equal(wires[i].transport.is_closed, i < COUNT - KEPT);
    rig_run_for_ms(60000);
    assert_int_equal(rig_metric("tls_closes_abandoned"), COUNT);
    for (int i = 0; i < COUNT; i++)
        wire_close(&wires[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WIRE_TEST(test_a_client_is_served_or_dropped_whichever_allocation_fails),
        WIRE_TEST(test_a_reload_without_memory_says_so_and_harms_nothing),
        WIRE_TEST(test_only_the_right_peer_is_told_anything_whichever_allocation_fails),
        WIRE_TEST(test_tickets_do_not_keep_an_expired_certificate_alive),
        WIRE_TEST(test_closed_connections_are_bounded_in_memory_and_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
