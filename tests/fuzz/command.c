/* Any commands of the table from a few clients, while time passes, settings change and allocations
 * fail. Each request gets one well-formed reply; the keyspace stays sound; its log and its snapshot
 * each make it again; and all its memory comes back. With TRACE set, the requests are shown. */
#include <stdio.h>
#include <stdlib.h>

#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/resp_encode.h"
#include "core/engine/client/client.h"
#include "tests/fuzz/support/grammar.h"
#include "tests/unit/core/audit.h"
#include "tests/unit/core/snapshots.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { PEERS = 3, STEPS_MAX = 40, ITERATIONS_PER_STEP = 50 };
enum step { STEP_IN_SCRIPT = 10, STEP_FAILURE, STEP_TIME, STEP_SETTING, STEP_PEER, STEP_RECONNECT };

static struct peer peers[PEERS];
/* It has queued a command that answers other than once. As in Redis, EXEC's reply is then odd. */
static bool has_odd_queue[PEERS];
static struct buffer last_bulk;

/* The keys in capitals are past the compact encodings. */
static void set_the_scene(void)
{
    rig_set("hash-max-listpack-entries", "4");
    rig_set("set-max-listpack-entries", "4");
    rig_set("zset-max-listpack-entries", "4");
    rig_set("list-max-listpack-size", "3");
    rig_set("set-max-intset-entries", "6");
    rig_set("hll-sparse-max-bytes", "40");
    rig_set("proto-max-bulk-len", "1mb");
    log_threshold = LOG_LEVEL_NOTHING;
    audit_log_begin();
    static const char *const writes[] = {"MSET s abc n 1",
                                         "SETRANGE S 17000 x",
                                         "HSET h a 1 b x",
                                         "HSET H a 1 b 2 c 3 1 4 2 5",
                                         "RPUSH l a b",
                                         "RPUSH L 1 2 1 -7 2 1 1.5",
                                         "SADD e a b",
                                         "SADD E a b c 1 2",
                                         "SADD i 1 2 -7",
                                         "XADD t 1 a 1",
                                         "XADD t 2 b 2",
                                         "XADD t 3 a 3",
                                         "XGROUP CREATE t g 0",
                                         "XREADGROUP GROUP g g COUNT 2 STREAMS t >",
                                         "PFADD p a b",
                                         "ZADD z 1 a 2 b",
                                         "ZADD Z 1 a 1 b 1 c 2 1 inf 2",
                                         "GEOADD g 13 38 a 15 37.5 b",
                                         "GEOADD G 13 38 a 15 37.5 b 180 85 c -180 -85 1 0 0 2",
                                         "PEXPIRE n 30",
                                         "HPEXPIRE H 30 FIELDS 1 b"};
    for (size_t i = 0; i < ARRAY_COUNT(writes); i++)
        assert_int_not_equal(ask("%s", writes[i])[0], '-');
}

static void change_setting(struct grammar *grammar)
{
    static const char *const changes[] = {
        "notify-keyspace-events KEAmn",
        "maxmemory 1",
        "maxmemory 0",
        "maxmemory-policy allkeys-lru",
        "maxmemory-policy volatile-ttl",
        "ttl-rule '* jitter 50% default-ttl 1'",
        "ttl-rule '* max-ttl 2 early-refresh 50% single-flight 20'",
        "tracking-table-max-keys 1",
        "max-leases 1",
        "slowlog-log-slower-than 0",
    };
    const char *change = changes[grammar_draw(grammar, ARRAY_COUNT(changes))];
    if (getenv("TRACE"))
        printf("CONFIG SET %s\n", change);
    assert_string_equal(ask("CONFIG SET %s", change), "+OK\r\n");
}

/* Not those that reach files, other hosts or the process. */
static const struct command *draw_command(struct grammar *grammar)
{
    size_t id = grammar_draw(grammar, 256);
    const struct command *command = command_at(2 * id + grammar_draw(grammar, 2));
    if (!command)
        command = command_at(id);
    return !command || command->flags & CMD_ADMIN || strcmp(command->name, "migrate") == 0
               ? command_named(id % 3 ? BYTES("exec") : BYTES("multi"))
               : command;
}

/* Whether it has answered all that it was sent, and will give a request just one reply. */
static bool is_ordinary(const struct peer *peer)
{
    enum {
        ODD = CLIENT_SUBSCRIBER | CLIENT_CLOSING | CLIENT_REPLIES_OFF | CLIENT_SKIPS_THIS_REPLY |
              CLIENT_SKIPS_NEXT_REPLY
    };
    const struct client *client = peer->stream.user;
    return !peer->is_closed && !(client->flags & ODD) && client->input.length == 0;
}

static void trace(const char *mark, struct bytes text)
{
    struct buffer line = {0};
    if (!getenv("TRACE"))
        return;
    buffer_append_escaped(&line, (struct bytes){text.data, MIN(text.length, (size_t)KIB)});
    printf("%s %s\n", mark, buffer_string(&line));
    buffer_free(&line);
}

/* Returns how many there were, leaving out pushes. */
static unsigned take_replies(struct peer *peer)
{
    unsigned count = 0;
    for (struct bytes text = buffer_bytes(&peer->received); text.length;) {
        struct bytes reply = audit_take_reply(&text);
        trace("<", reply);
        count += reply.data[0] != '>';
        if (reply.data[0] == '$' && reply.data[1] != '-') {
            size_t length = strtoul(reply.data + 1, NULL, 10);
            last_bulk.length = 0;
            buffer_append(&last_bulk, (struct bytes){text.data - length - 2, length});
        }
    }
    peer->received.length = 0;
    return count;
}

static void run_request(struct grammar *grammar, struct peer *peer, bool in_script,
                        uint64_t failing)
{
    const struct command *command = draw_command(grammar);
    struct buffer request = {0};
    take_replies(peer);
    grammar->argc = 0;
    grammar->last_bulk = buffer_bytes(&last_bulk);
    if (in_script) {
        grammar_add(grammar, BYTES("EVAL"));
        grammar_add(grammar, BYTES("return redis.call(unpack(ARGV))"));
        grammar_add(grammar, BYTES("0"));
    }
    grammar_add_command(grammar, command);
    encode_command(&request, grammar->argc, grammar->argv);
    trace(failing ? "!" : ">", buffer_bytes(&request));
    bool expects_one = is_ordinary(peer) && !(command->flags & CMD_PUBSUB);
    if (!peer->is_closed &&
        (command->flags & CMD_PUBSUB || strcmp(command->name, "client|reply") == 0))
        has_odd_queue[peer - peers] |=
            ((struct client *)peer->stream.user)->flags & CLIENT_IN_MULTI;
    memory_fail_at(failing);
    peer_send(peer, buffer_bytes(&request));
    for (int iteration = 0; iteration < ITERATIONS_PER_STEP && rig_turn() == 0;)
        iteration++;
    memory_fail_at(0);
    buffer_free(&request);
    expects_one &= !has_odd_queue[peer - peers];
    unsigned count = take_replies(peer);
    assert_true(!expects_one || !is_ordinary(peer) || count == 1);
}

static void run_steps(struct grammar *grammar)
{
    struct peer *peer = peers;
    for (int i = 0; i < STEPS_MAX && grammar->input.length; i++) {
        enum step step = grammar_draw(grammar, STEP_RECONNECT + 1);
        if (step == STEP_TIME) {
            rig_pass_ms((int64_t)1 << grammar_draw(grammar, 14));
        } else if (step == STEP_SETTING) {
            change_setting(grammar);
        } else if (step == STEP_PEER) {
            peer = &peers[grammar_draw(grammar, PEERS)];
        } else if (step == STEP_RECONNECT || peer->is_closed) {
            peer_close(peer);
            peer_connect(peer);
        } else {
            run_request(grammar, peer, step == STEP_IN_SCRIPT,
                        step == STEP_FAILURE ? 1 + grammar_draw(grammar, 16) : 0);
        }
    }
}

static void check_snapshot(void)
{
    struct buffer snapshot = {0}, before = {0}, after = {0};
    audit_keyspace(&before);
    assert_true(snapshot_to_buffer(&snapshot, NULL));
    assert_null(load_from_bytes(buffer_bytes(&snapshot), MIB));
    audit_keyspace(&after);
    assert_true(bytes_equal(buffer_bytes(&before), buffer_bytes(&after)));
    buffer_free(&snapshot);
    buffer_free(&before);
    buffer_free(&after);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    rig_start(NULL);
    set_the_scene();
    memset(has_odd_queue, 0, sizeof has_odd_queue);
    for (struct peer *peer = peers; peer < peers + PEERS; peer++)
        peer_connect(peer);
    run_steps(&(struct grammar){{(const char *)data, size}});
    for (struct peer *peer = peers; peer < peers + PEERS; peer++)
        peer_close(peer);
    rig_set("maxmemory", "0");
    rig_settle();
    audit_log_end();
    if (size % 4 == 0) /* it takes as long as all the rest */
        check_snapshot();
    buffer_free(&last_bulk);
    return rig_stop(NULL);
}
