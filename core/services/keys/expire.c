/* The commands that set, read and remove a key's expiry time: EXPIRE, TTL, PERSIST and their
 * variants. */
#include "core/services/stampede/lease.h"
#include "core/services/stampede/lifetime.h"

enum condition { IF_NONE = 1 << 0, IF_SOME = 1 << 1, IF_LATER = 1 << 2, IF_EARLIER = 1 << 3 };

static bool parse_options(struct call *call, unsigned *conditions, size_t *jitter_at)
{
    for (size_t i = 3; i < call->argc; i++) {
        if (call_option_is(call, i, "jitter")) {
            if (*jitter_at || i + 1 == call->argc)
                return call_syntax_error(call);
            *jitter_at = ++i;
            continue;
        }
        unsigned condition = call_option_is(call, i, "nx")   ? IF_NONE
                             : call_option_is(call, i, "xx") ? IF_SOME
                             : call_option_is(call, i, "gt") ? IF_LATER
                             : call_option_is(call, i, "lt") ? IF_EARLIER
                                                             : 0;
        if (!condition)
            return call_error(call, "ERR Unsupported option %.*s", BYTES_SHOWN(call->argv[i], KIB));
        *conditions |= condition;
    }
    if (*conditions & IF_NONE && *conditions != IF_NONE)
        return call_error(call,
                          "ERR NX and XX, GT or LT options at the same time are not compatible");
    if (*conditions & IF_LATER && *conditions & IF_EARLIER)
        return call_error(call, "ERR GT and LT options at the same time are not compatible");
    return true;
}

/* A key without a deadline counts as expiring later than any other. */
static bool conditions_hold(unsigned conditions, int64_t old_ms, int64_t new_ms)
{
    unsigned holding = old_ms ? IF_SOME : IF_NONE;
    holding |= old_ms && new_ms > old_ms ? IF_LATER : 0;
    holding |= !old_ms || new_ms < old_ms ? IF_EARLIER : 0;
    return (conditions & ~holding) == 0;
}

static void expire(struct call *call, enum deadline_form form)
{
    unsigned conditions = 0;
    struct lifetime_options options = {.form = form, .deadline_at = 2};
    struct lifetime lifetime;
    struct key key;
    if (!parse_options(call, &conditions, &options.jitter_at) ||
        !call_lifetime(call, &options, false, &lifetime))
        return;
    struct item_times times = lifetime_for(call, &lifetime, call->argv[1]);
    if (!call_find(call, &key, 1, FOR_WRITING) && call_is_past(call, times.deadline_ms))
        lease_invalidate(&key);
    if (!key.item || !conditions_hold(conditions, item_deadline_ms(key.item), times.deadline_ms))
        reply_integer(call->reply, 0);
    else if (call_set_deadline(call, &key, times))
        reply_integer(call->reply, 1);
}

static void run_expire(struct call *call)
{
    expire(call, DEADLINE_EX);
}

static void run_pexpire(struct call *call)
{
    expire(call, DEADLINE_PX);
}

static void run_expireat(struct call *call)
{
    expire(call, DEADLINE_EXAT);
}

static void run_pexpireat(struct call *call)
{
    expire(call, DEADLINE_PXAT);
}

static void reply_deadline(struct call *call, int64_t origin_ms, uint64_t unit_ms)
{
    struct key key;
    const struct item *item = call_find(call, &key, 1, FOR_READING | UNTOUCHED);
    int64_t deadline_ms = item ? item_deadline_ms(item) : 0;
    if (deadline_ms)
        reply_integer(
            call->reply,
            (int64_t)(((uint64_t)MAX(deadline_ms - origin_ms, 0) + unit_ms / 2) / unit_ms));
    else
        reply_integer(call->reply, item ? -1 : -2);
}

static void run_ttl(struct call *call)
{
    reply_deadline(call, call->now_ms, 1000);
}

static void run_pttl(struct call *call)
{
    reply_deadline(call, call->now_ms, 1);
}

static void run_expiretime(struct call *call)
{
    reply_deadline(call, 0, 1000);
}

static void run_pexpiretime(struct call *call)
{
    reply_deadline(call, 0, 1);
}

static void run_persist(struct call *call)
{
    struct key key;
    reply_integer(call->reply, call_find(call, &key, 1, FOR_WRITING) && call_persist(call, &key));
}

enum { SETS = CMD_WRITE | CMD_FAST, READS = CMD_READONLY | CMD_FAST | CMD_LOCK_FREE };

// clang-format off
static const struct command commands[] = {
    {.name = "expire", .run = run_expire, .arity = -3, .flags = SETS, .categories = ACL_KEYSPACE,
     .keys = {KEY(1, KEY_UPDATE)},
     .syntax = "key seconds [NX|XX|GT|LT] [JITTER n|p%]",
     .summary = "Sets a key's time to live, in seconds."},
    {.name = "pexpire", .run = run_pexpire, .arity = -3, .flags = SETS, .categories = ACL_KEYSPACE,
     .keys = {KEY(1, KEY_UPDATE)},
     .syntax = "key milliseconds [NX|XX|GT|LT] [JITTER n|p%]",
     .summary = "Sets a key's time to live, in milliseconds."},
    {.name = "expireat", .run = run_expireat, .arity = -3, .flags = SETS,
     .categories = ACL_KEYSPACE, .keys = {KEY(1, KEY_UPDATE)},
     .syntax = "key unix-seconds [NX|XX|GT|LT] [JITTER n|p%]",
     .summary = "Sets a key's deadline, in Unix seconds."},
    {.name = "pexpireat", .run = run_pexpireat, .arity = -3, .flags = SETS,
     .categories = ACL_KEYSPACE, .keys = {KEY(1, KEY_UPDATE)},
     .syntax = "key unix-milliseconds [NX|XX|GT|LT] [JITTER n|p%]",
     .summary = "Sets a key's deadline, in Unix milliseconds."},
    {.name = "persist", .run = run_persist, .arity = 2, .flags = SETS, .categories = ACL_KEYSPACE,
     .keys = {KEY(1, KEY_UPDATE)},
     .syntax = "key", .summary = "Removes a key's expiry time."},
    {.name = "ttl", .run = run_ttl, .arity = 2, .flags = READS, .categories = ACL_KEYSPACE,
     .keys = {KEY(1, KEY_ACCESS)},
     .tips = TIP_NONDETERMINISTIC,
     .syntax = "key", .summary = "Returns how many seconds a key has left, rounded."},
    {.name = "pttl", .run = run_pttl, .arity = 2, .flags = READS, .categories = ACL_KEYSPACE,
     .keys = {KEY(1, KEY_ACCESS)},
     .tips = TIP_NONDETERMINISTIC,
     .syntax = "key", .summary = "Returns how many milliseconds a key has left."},
    {.name = "expiretime", .run = run_expiretime, .arity = 2, .flags = READS,
     .categories = ACL_KEYSPACE, .keys = {KEY(1, KEY_ACCESS)},
     .syntax = "key", .summary = "Returns a key's deadline, in Unix seconds."},
    {.name = "pexpiretime", .run = run_pexpiretime, .arity = 2, .flags = READS,
     .categories = ACL_KEYSPACE, .keys = {KEY(1, KEY_ACCESS)},
     .syntax = "key", .summary = "Returns a key's deadline, in Unix milliseconds."},
};
// clang-format on
REGISTER_COMMANDS(commands)
