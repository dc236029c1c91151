/* ZSCAN and ZRANDMEMBER, built on the scanning and sampling that sets and hashes also use
 * (core/types/sets/members.h). */
#include "core/base/number.h"
#include "core/runtime/core.h"
#include "core/types/sets/members.h"
#include "core/types/zsets/access.h"

struct relay {
    member_visitor *visit;
    void *context;
    bool with_score;
};

static bool relay_member(struct bytes member, double score, void *context)
{
    const struct relay *relay = context;
    char text[DOUBLE_TEXT_MAX];
    relay->visit(member, relay->with_score ? format_double(text, score) : BYTES(""),
                 relay->context);
    return true;
}

static uint32_t scan_members(const struct members *members, uint32_t cursor, member_visitor *visit,
                             void *context)
{
    return zset_scan(
        members->object, cursor, relay_member,
        &(struct relay){.visit = visit, .context = context, .with_score = members->with_values});
}

static void pick_member(const struct members *members, member_visitor *visit, void *context)
{
    zset_visit(
        members->object, random_below(&this_core.random, members->count), 1, ZSET_UPWARDS,
        relay_member,
        &(struct relay){.visit = visit, .context = context, .with_score = members->with_values});
}

static bool find_members(struct call *call, struct members *members, bool with_scores)
{
    struct key key;
    if (!call_find_typed(call, &key, 1, FOR_READING, TYPE_ZSET))
        return false;
    const struct zset *zset = key.item ? zset_at(&key) : NULL;
    *members = (struct members){.object = zset,
                                .count = zset ? zset_count(zset) : 0,
                                .with_values = with_scores,
                                .values_are_scores = true,
                                .picks_quickly = zset && zset_is_large(zset),
                                .scan = scan_members,
                                .pick = pick_member};
    return true;
}

static void run_zrandmember(struct call *call)
{
    members_run_sample(call, "withscores", find_members);
}

static void run_zscan(struct call *call)
{
    struct members members;
    uint64_t cursor;
    if (call_scan_cursor(call, 2, &cursor) && find_members(call, &members, true))
        members_reply_scan(call, &members, cursor);
}

// clang-format off
static const struct command commands[] = {
    {.name = "zrandmember", .run = run_zrandmember, .arity = -2, .flags = CMD_READONLY,
     .categories = ACL_SORTEDSET, .keys = {KEY(1, KEY_ACCESS)},
     .tips = TIP_NONDETERMINISTIC,
     .syntax = "key [count [WITHSCORES]]",
     .summary = "Returns members at random; with a negative count they may repeat."},
    {.name = "zscan", .run = run_zscan, .arity = -3, .flags = CMD_READONLY,
     .categories = ACL_SORTEDSET, .keys = {KEY(1, KEY_ACCESS)},
     .tips = TIP_NONDETERMINISTIC,
     .syntax = "key cursor [MATCH pattern] [COUNT count] [NOSCORES]",
     .summary = "Iterates over a sorted set's members and scores."},
};
// clang-format on
REGISTER_COMMANDS(commands)
