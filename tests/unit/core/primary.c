#include "tests/unit/core/primary.h"

#include "core/base/memory.h"
#include "tests/unit/core/audit.h"

enum { RETRY_MS_MAX = 70000, STEP_MS = 100 };

static struct peer end; /* the primary's end of the link */

static struct stream *on_connect(struct endpoint peer, const struct stream_handler *handler,
                                 void *user)
{
    (void)peer;
    buffer_free(&end.received);
    peer_open(&end);
    end.stream.handler = handler;
    end.stream.user = user;
    return &end.stream;
}

void primary_begin(void)
{
    host.connect = on_connect;
    end.is_closed = true;
    assert_string_equal(ask("REPLICAOF 127.0.0.1 6379"), "+OK\r\n");
}

void primary_send(struct bytes data, size_t piece_bytes)
{
    for (size_t at = 0; at < data.length; at += piece_bytes)
        peer_send(&end, (struct bytes){data.data + at, MIN(piece_bytes, data.length - at)});
    rig_run_for_ms(STEP_MS);
}

void primary_reach(enum primary_stage stage)
{
    static const char snapshot[] = "$23\r\nREDIS0009\0\1s\1v\xff\0\0\0\0\0\0\0\0";
    for (int waited_ms = 0; end.is_closed; waited_ms += STEP_MS) {
        assert_true(waited_ms < RETRY_MS_MAX);
        rig_run_for_ms(STEP_MS);
    }
    end.stream.handler->on_connected(&end.stream);
    while (stage >= PRIMARY_GOT_PSYNC && !end.is_closed &&
           !strstr(buffer_string(&end.received), "PSYNC"))
        peer_send(&end, BYTES("+OK\r\n"));
    if (stage >= PRIMARY_SENT_FULLRESYNC)
        primary_send(BYTES("+FULLRESYNC 0123456789012345678901234567890123456789 1000\r\n"), KIB);
    if (stage >= PRIMARY_STREAMS)
        primary_send((struct bytes){snapshot, sizeof snapshot - 1}, KIB);
}

/* Checks that the replica has sent only commands and the bare line feeds that serve as
 * keepalives. */
void primary_disconnect(void)
{
    uint64_t countdown = memory_fail_at(0);
    for (struct bytes sent = buffer_bytes(&end.received); sent.length;)
        if (sent.data[0] == '\n')
            sent = (struct bytes){sent.data + 1, sent.length - 1};
        else
            assert_int_equal(audit_take_reply(&sent).data[0], '*');
    memory_fail_at(countdown);
    peer_close(&end);
    end.is_closed = true;
}

void primary_check_recovery(void)
{
    static const char count[] = "*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n*2\r\n$4\r\nINCR\r\n$1\r\nn\r\n";
    struct buffer keys = {0};
    ask("REPLICAOF 127.0.0.1 6379"); /* as an operator does for a replica that has stopped */
    primary_reach(PRIMARY_STREAMS);
    primary_send(bytes_of(count), KIB);
    assert_false(end.is_closed);
    assert_string_equal(ask("MGET s n"), "*2\r\n$1\r\nv\r\n$1\r\n1\r\n");
    assert_int_equal(integer_in(ask("DBSIZE")), 2);
    const char *role = ask("ROLE");
    assert_int_equal(integer_in(strrchr(role, ':')), 1000 + strlen(count));
    audit_keyspace(&keys);
    buffer_free(&keys);
    primary_disconnect();
}
