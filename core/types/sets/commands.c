/* The commands on one set, and SMOVE. */
#include "core/engine/command/log_batch.h"
#include "core/runtime/core.h"
#include "core/types/sets/members.h"
#include "core/types/sets/set.h"

static struct set *set_of(const struct key *key)
{
    return key->item ? item_object(key->item) : NULL;
}

static bool holds(const struct key *key, struct bytes member)
{
    return key->item && set_contains(set_of(key), member);
}

static size_t count_of(const struct key *key)
{
    return key->item ? set_count(set_of(key)) : 0;
}

/* Adds a member, and creates the key if it does not exist. */
static enum set_outcome add_member(struct key *key, struct bytes member)
{
    struct set *set = key->item ? set_of(key) : set_new();
    enum set_outcome outcome = set ? set_add(&set, member) : SET_FAILED;
    if (key->item) {
        item_set_object(key->item, set);
    } else if (outcome == SET_FAILED || !key_put_object(key, TYPE_SET, set, NULL)) {
        set_free(set);
        return SET_FAILED;
    }
    return outcome;
}

static bool remove_member(struct key *key, struct bytes member)
{
    struct set *set = set_of(key);
    if (!set || !set_remove(&set, member))
        return false;
    item_set_object(key->item, set);
    return true;
}

static void announce_removal(struct call *call, struct key *key, const char *event)
{
    call_changed(call, key, EVENT_SET, event);
    if (count_of(key) == 0)
        call_delete(call, key);
}

/* If memory runs out part of the way through, the members already added remain, and only they are
 * logged. */
static void run_sadd(struct call *call)
{
    struct key key;
    if (!call_find_typed(call, &key, 1, FOR_WRITING, TYPE_SET))
        return;
    int64_t added = 0;
    size_t done = 2;
    for (; done < call->argc; done++) {
        enum set_outcome outcome = add_member(&key, call->argv[done]);
        if (outcome == SET_FAILED)
            break;
        added += outcome == SET_ADDED;
    }
    if (added > 0) {
        call_changed(call, &key, EVENT_SET, "sadd");
        call_log(call, done, call->argv);
    }
    if (done < call->argc)
        call_out_of_memory(call);
    else
        reply_integer(call->reply, added);
}

static void run_srem(struct call *call)
{
    struct key key;
    if (!call_find_typed(call, &key, 1, FOR_WRITING, TYPE_SET))
        return;
    int64_t removed = 0;
    for (size_t i = 2; i < call->argc; i++)
        removed += remove_member(&key, call->argv[i]);
    if (removed > 0)
        announce_removal(call, &key, "srem");
    reply_integer(call->reply, removed);
}

/* Returns an item with a set of one member, for which key_put cannot fail, or NULL if memory runs
 * out. */
static struct item *prepare_set(const struct key *key, struct bytes member)
{
    struct set *set = set_new();
    struct item *item = NULL;
    if (set && set_add(&set, member) != SET_FAILED && key_reserve(key))
        item = item_new_object(key->name, TYPE_SET, set, &(struct item_times){0});
    if (!item)
        set_free(set);
    return item;
}

/* As in Redis, the source's events come before the event of a new destination. */
static void run_smove(struct call *call)
{
    struct key from, to;
    struct bytes member = call->argv[3];
    if (!call_find_typed(call, &from, 1, FOR_WRITING, TYPE_SET) ||
        (from.item && !call_find_typed(call, &to, 2, FOR_WRITING, TYPE_SET)))
        return;
    bool is_member = holds(&from, member);
    if (is_member && from.item != to.item) {
        struct item *created = to.item ? NULL : prepare_set(&to, member);
        enum set_outcome outcome = to.item   ? add_member(&to, member)
                                   : created ? SET_ADDED
                                             : SET_FAILED;
        if (outcome == SET_FAILED) {
            call_out_of_memory(call);
            return;
        }
        remove_member(&from, member);
        announce_removal(call, &from, "srem");
        bool is_stored = !created || key_put(&to, created);
        assert(is_stored);
        if (outcome == SET_ADDED)
            call_changed(call, &to, EVENT_SET, "sadd");
    }
    reply_integer(call->reply, is_member);
}

static void run_sismember(struct call *call)
{
    struct key key;
    if (call_find_typed(call, &key, 1, FOR_READING, TYPE_SET))
        reply_integer(call->reply, holds(&key, call->argv[2]));
}

static void run_smismember(struct call *call)
{
    struct key key;
    if (!call_find_typed(call, &key, 1, FOR_READING, TYPE_SET))
        return;
    reply_array(call->reply, call->argc - 2);
    for (size_t i = 2; i < call->argc; i++)
        reply_integer(call->reply, holds(&key, call->argv[i]));
}

static void run_scard(struct call *call)
{
    struct key key;
    if (call_find_typed(call, &key, 1, FOR_READING, TYPE_SET))
        reply_integer(call->reply, (int64_t)count_of(&key));
}

static void write_member(struct bytes member, void *reply)
{
    reply_bulk(reply, member);
}

/* The attribute inlines the visitor, which avoids a function call for each member. */
__attribute__((flatten)) static void reply_whole(struct call *call, const struct key *key)
{
    reply_aggregate(call->reply, AS_SET, count_of(key));
    if (key->item)
        set_visit(set_of(key), write_member, call->reply);
}

static void run_smembers(struct call *call)
{
    struct key key;
    if (call_find_typed(call, &key, 1, FOR_READING, TYPE_SET))
        reply_whole(call, &key);
}

static void write_and_log(struct bytes member, void *context)
{
    struct log_batch *batch = context;
    reply_bulk(batch->call->reply, member);
    log_batch_add(batch, member);
}

static void pop_some(struct call *call, struct key *key, size_t count)
{
    struct log_batch batch;
    struct set *set = set_of(key);
    log_batch_begin(&batch, call, key, BYTES("SREM"));
    for (; count > 0 && !reply_has_failed(call->reply); count--)
        set_pop(&set, &this_core.random, write_and_log, &batch);
    log_batch_end(&batch);
    item_set_object(key->item, set);
    announce_removal(call, key, "spop");
}

static void pop_all(struct call *call, struct key *key)
{
    reply_whole(call, key);
    if (!key->item || reply_has_failed(call->reply))
        return;
    call_changed(call, key, EVENT_SET, "spop");
    call_delete(call, key);
    CALL_LOG(call, BYTES("DEL"), key->name);
}

static void run_spop(struct call *call)
{
    struct key key;
    int64_t count = 1;
    if ((call->argc > 3 && !call_syntax_error(call)) ||
        (call->argc == 3 &&
         !call_integer_within(call, 2, 0, INT64_MAX, "ERR value is out of range, must be positive",
                              &count)) ||
        !call_find_typed(call, &key, 1, FOR_WRITING, TYPE_SET))
        return;
    if (call->argc == 2 && !key.item) {
        reply_null(call->reply);
    } else if (call->argc == 3 && (size_t)count >= count_of(&key)) {
        pop_all(call, &key);
    } else {
        if (call->argc == 3)
            reply_aggregate(call->reply, AS_SET, (size_t)count);
        if (count > 0 && !reply_has_failed(call->reply))
            pop_some(call, &key, (size_t)count);
    }
}

/* ---- The adapter for scanning and sampling (core/types/sets/members.h) */

struct relay {
    member_visitor *visit;
    void *context;
};

static void relay_member(struct bytes member, void *context)
{
    const struct relay *relay = context;
    relay->visit(member, BYTES(""), relay->context);
}

static uint32_t scan_members(const struct members *members, uint32_t cursor, member_visitor *visit,
                             void *context)
{
    return set_scan(members->object, cursor, relay_member,
                    &(struct relay){.visit = visit, .context = context});
}

static void pick_member(const struct members *members, member_visitor *visit, void *context)
{
    set_pick(members->object, &this_core.random, relay_member,
             &(struct relay){.visit = visit, .context = context});
}

static bool find_members(struct call *call, struct members *members)
{
    struct key key;
    if (!call_find_typed(call, &key, 1, FOR_READING, TYPE_SET))
        return false;
    *members = (struct members){.object = set_of(&key),
                                .count = count_of(&key),
                                .scan = scan_members,
                                .pick = pick_member,
                                .picks_quickly = key.item && set_picks_quickly(set_of(&key))};
    return true;
}

static void run_srandmember(struct call *call)
{
    struct members members;
    int64_t count = 0;
    if ((call->argc > 3 && !call_syntax_error(call)) ||
        (call->argc == 3 && !call_integer_within(call, 2, -INT64_MAX, INT64_MAX, NULL, &count)) ||
        !find_members(call, &members))
        return;
    if (call->argc == 2)
        members_reply_one(call, &members);
    else
        members_reply_sample(call, &members, count);
}

static void run_sscan(struct call *call)
{
    struct members members;
    uint64_t cursor;
    if (call_scan_cursor(call, 2, &cursor) && find_members(call, &members))
        members_reply_scan(call, &members, cursor);
}

enum { READS = CMD_READONLY | CMD_FAST, CHANGES = CMD_WRITE | CMD_FAST };

// clang-format off
static const struct command commands[] = {
    {.name = "sadd", .run = run_sadd, .arity = -3, .flags = CHANGES | CMD_DENY_OOM,
     .categories = ACL_SET, .keys = {KEY(1, KEY_INSERT)},
     .syntax = "key member [member ...]",
     .summary = "Adds members to a set, and counts the new ones.", .member_at = 2},
    {.name = "srem", .run = run_srem, .arity = -3, .flags = CHANGES, .categories = ACL_SET,
     .keys = {KEY(1, KEY_DELETE)},
     .syntax = "key member [member ...]",
     .summary = "Removes members from a set, and the key with the last.", .member_at = 2},
    {.name = "smove", .run = run_smove, .arity = 4, .flags = CHANGES, .categories = ACL_SET,
     .keys = {KEY(1, KEY_ACCESS | KEY_DELETE), KEY(2, KEY_INSERT)},
     .syntax = "source destination member", .summary = "Moves a member from one set to another.",
     .member_at = 3},
    {.name = "spop", .run = run_spop, .arity = -2, .flags = CHANGES, .categories = ACL_SET,
     .keys = {KEY(1, KEY_ACCESS | KEY_DELETE)},
     .tips = TIP_NONDETERMINISTIC,
     .syntax = "key [count]", .summary = "Removes and returns members at random."},
    {.name = "sismember", .run = run_sismember, .arity = 3, .flags = READS, .categories = ACL_SET,
     .keys = {KEY(1, KEY_PEEK)},
     .syntax = "key member", .summary = "Tells whether a set holds a member.", .member_at = 2},
    {.name = "smismember", .run = run_smismember, .arity = -3, .flags = READS,
     .categories = ACL_SET, .keys = {KEY(1, KEY_ACCESS)},
     .syntax = "key member [member ...]", .summary = "Tells which of these members a set holds.",
     .member_at = 2},
    {.name = "scard", .run = run_scard, .arity = 2, .flags = READS, .categories = ACL_SET,
     .keys = {KEY(1, KEY_PEEK)},
     .syntax = "key", .summary = "Counts the members of a set."},
    {.name = "smembers", .run = run_smembers, .arity = 2, .flags = CMD_READONLY,
     .categories = ACL_SET, .keys = {KEY(1, KEY_ACCESS)},
     .tips = TIP_UNORDERED,
     .syntax = "key", .summary = "Returns all the members of a set."},
    {.name = "srandmember", .run = run_srandmember, .arity = -2, .flags = CMD_READONLY,
     .categories = ACL_SET, .keys = {KEY(1, KEY_ACCESS)},
     .tips = TIP_NONDETERMINISTIC,
     .syntax = "key [count]",
     .summary = "Returns members at random; with a negative count they may repeat."},
    {.name = "sscan", .run = run_sscan, .arity = -3, .flags = CMD_READONLY, .categories = ACL_SET,
     .keys = {KEY(1, KEY_ACCESS)},
     .tips = TIP_NONDETERMINISTIC,
     .syntax = "key cursor [MATCH pattern] [COUNT count]",
     .summary = "Iterates over a set, some members at a time."},
};
// clang-format on
REGISTER_COMMANDS(commands)
