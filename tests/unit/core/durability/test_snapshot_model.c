/* A seeded model test of snapshots. Several run at once, with sinks that read at random, while
 * clients write and the server expires, evicts, resizes its tables and defragments. Each snapshot
 * must load as exactly the keyspace of its snapshot point. SEED chooses another run. */
#include <sched.h>

#include "core/base/memory.h"
#include "core/durability/snapshot/snapshot.h"
#include "core/store/keyspace/defrag.h"
#include "tests/unit/core/audit.h"
#include "tests/unit/core/snapshots.h"

enum { ROUNDS = 6, SINKS = 3, WRITERS = 3, SMALL_KEYS = 4000, TURNS_MAX = 3000000 };

static struct sink {
    struct snapshot_sink snapshot;
    struct buffer bytes, expected;
    int64_t unix_ms;
    bool is_open;
} sinks[SINKS];

static struct peer writers[WRITERS];
static struct random choices;

/* In a command, these characters stand for random words. */
#define LARGE "\1"
#define SMALL "\2"
#define NUMBER "\3"
#define BRIEF_MS "\4"
#define LOOP(count, body, key) "EVAL \"for i = 1, " #count " do " body " end\" 1 " key
#define EACH(words) "redis.pcall(" words ")"

static const char *const large_names[] = {"list",  "set",  "zset",   "hash",
                                          "timed", "text", "medium", "stream"};

static const char *const fills[] = {
    LOOP(4000, EACH("'SET', 'k' .. i, string.rep('v', i % 300)"), "k1"),
    LOOP(900, EACH("'PEXPIRE', 'k' .. 4 * i, i"), "k1"),
    LOOP(40, EACH("'SETRANGE', 'k' .. 7 * i, 4000 + 500 * i, 'x'"), "k1"),
    LOOP(2000, EACH("'RPUSH', KEYS[1], i .. string.rep('x', 100)"), "list"),
    LOOP(2000, EACH("'SADD', KEYS[1], i, i .. string.rep('x', 60)"), "set"),
    LOOP(2000, EACH("'ZADD', KEYS[1], i, i .. string.rep('x', 100)"), "zset"),
    LOOP(2000, EACH("'HSET', KEYS[1], i, string.rep('x', 100)"), "hash"),
    LOOP(1500, EACH("'HSETEX', KEYS[1], 'PX', i, 'FIELDS', 1, i, string.rep('x', 100)"), "timed"),
    LOOP(300, EACH("'HSETEX', KEYS[1], 'PX', i, 'FIELDS', 1, i, string.rep('x', 100)"), "medium"),
    LOOP(2000, EACH("'XADD', KEYS[1], i, 'field', string.rep('x', 100)"), "stream"),
    "XGROUP CREATE stream group 0",
    "SETRANGE text 400000 x",
};

static const char *const small_writes[] = {
    "SET " SMALL " " NUMBER,
    "SET " SMALL " brief PX " BRIEF_MS,
    "MSET " SMALL " a " SMALL " b",
    "DEL " SMALL " " SMALL,
    "APPEND " SMALL " more",
    "SETRANGE " SMALL " 1 y",
    "SETBIT " SMALL " 3 1",
    "INCR " SMALL,
    "GETEX " SMALL " PERSIST",
    "GET " SMALL,
    "PEXPIRE " SMALL " " BRIEF_MS,
    "RENAME " SMALL " " SMALL,
    "COPY " SMALL " " SMALL " REPLACE",
    "MOVE " SMALL " 1",
    "PFADD " SMALL " " NUMBER,
    "HSET " SMALL " a " NUMBER,
};

static const char *const large_writes[] = {
    "LPOP list",
    "LSET list " NUMBER " new",
    "LMOVE list " SMALL " LEFT RIGHT",
    "BLPOP list 0.001",
    "SPOP set 3",
    "SMOVE set " SMALL " " NUMBER,
    "SISMEMBER set " NUMBER,
    "ZINCRBY zset 1 " NUMBER,
    "ZREMRANGEBYRANK zset 5 99",
    "HDEL hash " NUMBER,
    "HGET " LARGE " " NUMBER,
    "HRANDFIELD " LARGE,
    "HPEXPIRE " LARGE " " BRIEF_MS " FIELDS 1 " NUMBER,
    "HPERSIST " LARGE " FIELDS 1 " NUMBER,
    "HGETDEL " LARGE " FIELDS 1 " NUMBER,
    "XADD stream MAXLEN ~ 1900 * field new",
    "XDEL stream " NUMBER,
    "XREADGROUP GROUP group " SMALL " COUNT 50 STREAMS stream >",
    "XACK stream group " NUMBER,
    "XAUTOCLAIM stream group " SMALL " 0 0",
    "APPEND text more",
    "SETRANGE text " NUMBER " y",
    "BITFIELD text INCRBY u8 " NUMBER " 1",
    "MULTI\nRPUSH list a\nSET " SMALL " 1\nHSET hash a b\nEXEC",
    "EVAL \"" EACH("'SADD', 'set', " NUMBER) EACH("'RPOP', 'list'") "\" 0",
    LOOP(600, EACH("'HDEL', KEYS[1], 3 * i"), LARGE),
    LOOP(600, EACH("'SADD', KEYS[1], i .. 'n" NUMBER "'"), "set"),
};

static const char *const rare_writes[] = {
    "DEL " LARGE,
    "SET " LARGE " small",
    "PEXPIRE " LARGE " " BRIEF_MS,
    "RENAME " LARGE " " LARGE,
    "COPY " LARGE " " LARGE " REPLACE",
    "MOVE " LARGE " 1",
    "SORT list BY nosort STORE " LARGE,
    "SWAPDB 0 1",
    "SELECT 1",
    "SELECT 0",
    "MULTI\nSELECT 1\nFLUSHDB\nSELECT 0\nEXEC",
    /* These make the tables split and merge, and leave sparse slabs. */
    LOOP(6000, EACH("'SET', 'many' .. i, string.rep('v', i % 300)"), "k1"),
    LOOP(6000, "if i % 16 > 0 then " EACH("'DEL', 'many' .. i, 'k' .. i") " end", "k1"),
};

static unsigned draw(uint64_t limit)
{
    return (unsigned)random_below(&choices, limit);
}
#define ONE_OF(array) (array)[draw(ARRAY_COUNT(array))]

static bool is_idle(struct peer *writer)
{
    struct bytes text = buffer_bytes(&writer->received);
    return memmem(text.data, text.length, "+PONG", strlen("+PONG"));
}

static void send_write(struct peer *writer)
{
    unsigned kind = draw(100);
    struct buffer line = {0};
    for (const char *at = kind < 3    ? ONE_OF(rare_writes)
                          : kind < 15 ? ONE_OF(large_writes)
                                      : ONE_OF(small_writes);
         *at; at++) {
        if (*at == *LARGE)
            buffer_printf(&line, "%s", ONE_OF(large_names));
        else if (*at == *SMALL)
            buffer_printf(&line, "k%u", draw(SMALL_KEYS + SMALL_KEYS / 4));
        else if (*at == *NUMBER || *at == *BRIEF_MS)
            buffer_printf(&line, "%u", 1 + draw(*at == *NUMBER ? 2000 : 50));
        else
            buffer_append(&line, (struct bytes){at, 1});
    }
    buffer_printf(&line, "\nPING\n");
    writer->received.length = 0;
    peer_send(writer, buffer_bytes(&line));
    buffer_free(&line);
}

static void read_piece(struct sink *sink)
{
    struct bytes data;
    enum snapshot_status status =
        sink->is_open ? snapshot_read(&sink->snapshot, &data) : SNAPSHOT_WAITING;
    assert_int_not_equal(status, SNAPSHOT_FAILED);
    if (status == SNAPSHOT_MORE)
        buffer_append(&sink->bytes, data);
    if (status == SNAPSHOT_COMPLETE) {
        snapshot_close(&sink->snapshot);
        sink->is_open = false;
    }
}

static void take_turn(void)
{
    if (!draw(4))
        rig_pass_ms(1);
    if (!draw(200))
        defrag_start(0);
    if (!draw(8))
        read_piece(&ONE_OF(sinks));
    rig_turn();
}

/* No write may wait for ever while the sinks read. */
static void write_at_random(unsigned count)
{
    for (size_t turns = 0, idle = 0; count || idle < WRITERS; turns++, take_turn()) {
        assert_true(turns < TURNS_MAX);
        idle = 0;
        for (struct peer *writer = writers; writer < writers + WRITERS; writer++) {
            for (int burst = 0; burst < 4 && count && is_idle(writer); burst++, count--)
                send_write(writer);
            idle += is_idle(writer);
        }
    }
}

static void ignore(struct snapshot_sink *sink)
{
    (void)sink;
}

static void begin(struct sink *sink)
{
    *sink = (struct sink){
        .snapshot = {.wake = ignore, .is_file = draw(2)}, .unix_ms = rig_now_ms(), .is_open = true};
    rig_set("maxmemory", "0");
    rig_set_tick_ns(20);
    audit_keyspace(&sink->expected);
    rig_set_tick_ns(NS_PER_MS / 50);
    snapshot_request(&sink->snapshot);
    while (sink->snapshot.is_queued)
        rig_turn();
    if (!draw(4))
        ask("CONFIG SET maxmemory-policy allkeys-random maxmemory %ld",
            MAX(memory_used(MEMORY_DATA) * 9 / 10, MIB));
}

static void take_snapshots(void)
{
    for (size_t i = 0; i < ARRAY_COUNT(fills); i++)
        assert_int_not_equal(ask("%s", fills[i])[0], '-');
    for (struct peer *writer = writers; writer < writers + WRITERS; writer++) {
        peer_connect(writer);
        peer_send(writer, BYTES("PING\n"));
    }
    for (struct sink *sink = sinks; sink < sinks + SINKS; sink++) {
        begin(sink);
        write_at_random(draw(600));
    }
    for (struct sink *sink = sinks; sink < sinks + SINKS; sink++)
        for (int turns = 0; sink->is_open; turns++, read_piece(sink)) {
            assert_true(turns < TURNS_MAX);
            write_at_random(turns < 100 ? 10 : 0);
            sched_yield();
        }
    for (struct peer *writer = writers; writer < writers + WRITERS; writer++)
        peer_close(writer);
    rig_settle();
    assert_int_equal(rig_metric("mem_snapshot_buffers"), 0);
}

/* A new server has the time of the snapshot point again, so the same keys are live. */
static void check(struct sink *sink)
{
    struct buffer loaded = {0};
    rig_set_up(NULL);
    rig_jump_ms(sink->unix_ms - rig_now_ms());
    assert_null(load_from_bytes(buffer_bytes(&sink->bytes), MIB));
    audit_keyspace(&loaded);
    assert_true(bytes_equal(buffer_bytes(&loaded), buffer_bytes(&sink->expected)));
    rig_tear_down(NULL);
    buffer_free(&loaded);
    buffer_free(&sink->bytes);
    buffer_free(&sink->expected);
}

static void test_every_snapshot_holds_its_instant(void **state)
{
    int64_t expired = 0, evicted = 0, moved = 0;
    for (int round = 0; round < ROUNDS; round++) {
        rig_set_up(state);
        choices = round ? choices : rig_random;
        take_snapshots();
        expired += rig_metric("expired_keys");
        evicted += rig_metric("evicted_keys");
        moved += rig_metric("active_defrag_hits");
        rig_tear_down(state);
        for (struct sink *sink = sinks; sink < sinks + SINKS; sink++)
            check(sink);
    }
    assert_true(expired > 0 && evicted > 0 && moved > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_every_snapshot_holds_its_instant)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
