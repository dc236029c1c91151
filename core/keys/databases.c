/* Commands on whole databases. */
#include "core/client/client.h"
#include "core/command/call.h"
#include "core/expiry/expiry.h"
#include "core/keyspace/database.h"
#include "core/keyspace/value_type.h"
#include "core/worker/core.h"

enum { RANDOM_KEY_TRIES = 100 };

static void run_select(struct call *call)
{
    unsigned db;
    if (!call_database(call, 1, &db))
        return;
    call->db = db;
    if (!(call->flags & CALL_IN_SCRIPT))
        STORE_RELAXED(call->client->db, db);
    reply_ok(call->reply);
}

static void run_dbsize(struct call *call)
{
    reply_integer(call->reply, (int64_t)database_size(call->db, 0, shard_count).keys);
}

static void flush(struct call *call, int db)
{
    if (call->argc > 2 || (call->argc == 2 && !call_option_is(call, 1, "sync") &&
                           !call_option_is(call, 1, "async"))) {
        call_syntax_error(call);
        return;
    }
    database_flush(db, call->client);
    call->has_changed = true;
    reply_ok(call->reply);
}

static void run_flushdb(struct call *call)
{
    flush(call, (int)call->db);
}

static void run_flushall(struct call *call)
{
    flush(call, -1);
}

static void run_swapdb(struct call *call)
{
    int64_t number;
    unsigned first, second;
    if (!call_integer_within(call, 1, INT32_MIN, INT32_MAX, "ERR invalid first DB index",
                             &number) ||
        !call_integer_within(call, 2, INT32_MIN, INT32_MAX, "ERR invalid second DB index",
                             &number) ||
        !call_database(call, 1, &first) || !call_database(call, 2, &second))
        return;
    database_swap(first, second);
    call->has_changed = true;
    reply_ok(call->reply);
}

static bool pick_key(unsigned db, struct key *key)
{
    uint64_t total = database_size(db, 0, shard_count).keys;
    if (total == 0)
        return false;
    uint64_t rank = random_below(&this_core.random, total), count;
    unsigned index = 0;
    for (; rank >= (count = database_size(db, index, 1).keys); index++)
        rank -= count;
    const struct keymap *table = &shard_partition(&shards[index], db)->table;
    key_of_item(key, &shards[index], db, keymap_random(table, &this_core.random));
    return true;
}

/* Amid millions of dead keys it yields, and leaves most of them to active expiry. */
static void run_randomkey(struct call *call)
{
    struct key key;
    for (int tries = 1; pick_key(call->db, &key); tries++) {
        if (!item_is_dead(key.item, call->now_ms)) {
            reply_bulk(call->reply, key.name);
            return;
        }
        if (expiry_may_remove())
            key_expire(&key);
        else if (tries == RANDOM_KEY_TRIES)
            break;
        if (tries == RANDOM_KEY_TRIES && !call->parent) {
            call_yield(call);
            return;
        }
    }
    reply_null(call->reply);
}

enum { CLEARS = CMD_WRITE | CMD_ALL_SHARDS, DANGEROUS = ACL_KEYSPACE | ACL_DANGEROUS };

// clang-format off
static const struct command commands[] = {
    {"select", run_select, 2, CMD_LOADING | CMD_STALE | CMD_FAST, ACL_CONNECTION, NO_KEYS,
     "db", "Chooses this connection's database."},
    {"dbsize", run_dbsize, 1, CMD_READONLY | CMD_FAST | CMD_ALL_SHARDS, ACL_KEYSPACE, NO_KEYS,
     "", "Counts the database's keys, dead ones included until they are reclaimed."},
    {"flushdb", run_flushdb, -1, CLEARS, DANGEROUS, NO_KEYS,
     "[ASYNC|SYNC]", "Empties the database at once, and frees its memory in the background."},
    {"flushall", run_flushall, -1, CLEARS, DANGEROUS, NO_KEYS,
     "[ASYNC|SYNC]", "Does so for every database."},
    {"swapdb", run_swapdb, 3, CLEARS | CMD_FAST, DANGEROUS, NO_KEYS,
     "db db", "Exchanges the keys of two databases."},
    {"randomkey", run_randomkey, 1, CMD_READONLY | CMD_ALL_SHARDS, ACL_KEYSPACE, NO_KEYS,
     "", "Names one of the database's keys."},
};
// clang-format on
REGISTER_COMMANDS(commands)
