/* The commands that name a sorted set's members. */
#include "core/base/memory.h"
#include "core/types/zsets/access.h"

enum { SCORES_ON_STACK = 16 };

struct addition {
    unsigned rules;
    bool counts_changes;
    size_t first, count; /* the argument with the first score, and how many pairs there are */
    double *scores;
    /* The remaining members hold the result. */
    size_t done, added, rescored;
    enum zset_outcome last;
};

static bool parse_addition(struct call *call, struct addition *addition)
{
    static const char *const words[] = {"nx", "xx", "gt", "lt", "incr"}; /* as enum zset_rule */
    size_t at = 2;
    for (; at < call->argc && call->argv[at].length && call->argv[at].data[0] > '9'; at++) {
        size_t word = 0;
        while (word < ARRAY_COUNT(words) && !call_option_is(call, at, words[word]))
            word++;
        if (word < ARRAY_COUNT(words))
            addition->rules |= 1U << word;
        else if (call_option_is(call, at, "ch"))
            addition->counts_changes = true;
        else
            break;
    }
    addition->first = at;
    addition->count = (call->argc - at) / 2;
    unsigned rules = addition->rules;
    unsigned exclusive = rules & (ZSET_ONLY_NEW | ZSET_ONLY_HIGHER | ZSET_ONLY_LOWER);
    if (at == call->argc || (call->argc - at) % 2)
        return call_syntax_error(call);
    if (rules & ZSET_ONLY_NEW && rules & ZSET_ONLY_PRESENT)
        return call_error(call, "ERR XX and NX options at the same time are not compatible");
    if (exclusive & (exclusive - 1))
        return call_error(call,
                          "ERR GT, LT, and/or NX options at the same time are not compatible");
    return !(rules & ZSET_INCREMENTS) || addition->count == 1 ||
           call_error(call, "ERR INCR option supports a single increment-element pair");
}

static void add_pairs(const struct call *call, struct addition *addition, struct zset **zset)
{
    for (; addition->done < addition->count; addition->done++) {
        addition->last = zset_update(zset, call->argv[addition->first + 2 * addition->done + 1],
                                     &addition->scores[addition->done], addition->rules);
        if (addition->last < ZSET_RULED_OUT)
            return;
        addition->added += addition->last == ZSET_ADDED;
        addition->rescored += addition->last == ZSET_RESCORED;
    }
}

/* If memory runs out part of the way through, an existing set keeps the pairs already added, and
 * only they are logged. A new set is created with all pairs or not at all. */
static void add_to_key(struct call *call, struct addition *addition, struct key *key)
{
    struct zset *zset = key->item ? zset_at(key) : zset_new();
    addition->last = ZSET_NO_MEMORY;
    if (zset)
        add_pairs(call, addition, &zset);
    if (!key->item &&
        (addition->last == ZSET_NO_MEMORY || !key_put_object(key, TYPE_ZSET, zset, NULL))) {
        addition->last = ZSET_NO_MEMORY;
        zset_free(zset);
        return;
    }
    if (addition->added + addition->rescored == 0) {
        item_set_object(key->item, zset);
        return;
    }
    zset_changed(call, key, zset, addition->rules & ZSET_INCREMENTS ? "zincr" : "zadd");
    if (unlikely(addition->done < addition->count))
        call_log(call, addition->first + 2 * addition->done, call->argv);
}

static void add_and_reply(struct call *call, struct addition *addition)
{
    struct key key;
    for (size_t i = 0; i < addition->count; i++)
        if (!call_double(call, addition->first + 2 * i, &addition->scores[i]))
            return;
    if (!call_find_typed(call, &key, 1, FOR_WRITING, TYPE_ZSET))
        return;
    addition->last = ZSET_RULED_OUT;
    if (key.item || !(addition->rules & ZSET_ONLY_PRESENT))
        add_to_key(call, addition, &key);
    if (addition->last == ZSET_NO_MEMORY)
        call_out_of_memory(call);
    else if (addition->last == ZSET_NOT_A_NUMBER)
        call_error(call, "ERR resulting score is not a number (NaN)");
    else if (!(addition->rules & ZSET_INCREMENTS))
        reply_integer(call->reply, (int64_t)(addition->added +
                                             (addition->counts_changes ? addition->rescored : 0)));
    else if (addition->last == ZSET_RULED_OUT)
        reply_null(call->reply);
    else
        reply_double(call->reply, addition->scores[0]);
}

static void add(struct call *call, unsigned rules)
{
    double on_stack[SCORES_ON_STACK] = {0};
    struct addition addition = {.rules = rules};
    if (!parse_addition(call, &addition))
        return;
    addition.scores = addition.count <= SCORES_ON_STACK
                          ? on_stack
                          : memory_alloc(MEMORY_BUFFERS, addition.count * sizeof(double));
    if (addition.scores)
        add_and_reply(call, &addition);
    else
        call_out_of_memory(call);
    if (addition.scores != on_stack)
        memory_free(MEMORY_BUFFERS, addition.scores);
}

static void run_zadd(struct call *call)
{
    add(call, 0);
}

static void run_zincrby(struct call *call)
{
    add(call, ZSET_INCREMENTS);
}

static void run_zrem(struct call *call)
{
    struct key key;
    int64_t removed = 0;
    if (!call_find_typed(call, &key, 1, FOR_WRITING, TYPE_ZSET))
        return;
    struct zset *zset = key.item ? zset_at(&key) : NULL;
    for (size_t i = 2; zset && i < call->argc; i++)
        removed += zset_remove(&zset, call->argv[i]);
    if (removed > 0)
        zset_changed(call, &key, zset, "zrem");
    reply_integer(call->reply, removed);
}

static void run_zcard(struct call *call)
{
    struct key key;
    if (call_find_typed(call, &key, 1, FOR_READING, TYPE_ZSET))
        reply_integer(call->reply, key.item ? (int64_t)zset_count(zset_at(&key)) : 0);
}

static void reply_scores(struct call *call, bool as_array)
{
    struct key key;
    if (!call_find_typed(call, &key, 1, FOR_READING, TYPE_ZSET))
        return;
    if (as_array)
        reply_array(call->reply, call->argc - 2);
    for (size_t i = 2; i < call->argc; i++) {
        double score;
        if (key.item && zset_score(zset_at(&key), call->argv[i], &score))
            reply_double(call->reply, score);
        else
            reply_null(call->reply);
    }
}

static void run_zscore(struct call *call)
{
    reply_scores(call, false);
}

static void run_zmscore(struct call *call)
{
    reply_scores(call, true);
}

static void reply_rank(struct call *call, enum zset_direction direction)
{
    struct key key;
    size_t rank;
    double score;
    bool with_score = call->argc == 4;
    if (!(call->argc <= 4 || call_arity_error(call)) ||
        !(!with_score || call_option_is(call, 3, "withscore") || call_syntax_error(call)) ||
        !call_find_typed(call, &key, 1, FOR_READING, TYPE_ZSET))
        return;
    if (!key.item || !zset_rank(zset_at(&key), call->argv[2], &rank, &score)) {
        (with_score ? reply_null_array : reply_null)(call->reply);
        return;
    }
    if (direction == ZSET_DOWNWARDS)
        rank = zset_count(zset_at(&key)) - 1 - rank;
    if (with_score)
        reply_array(call->reply, 2);
    reply_integer(call->reply, (int64_t)rank);
    if (with_score)
        reply_double(call->reply, score);
}

static void run_zrank(struct call *call)
{
    reply_rank(call, ZSET_UPWARDS);
}

static void run_zrevrank(struct call *call)
{
    reply_rank(call, ZSET_DOWNWARDS);
}

enum { ADDS = CMD_WRITE | CMD_DENY_OOM | CMD_FAST, READS = CMD_READONLY | CMD_FAST };

// clang-format off
static const struct command commands[] = {
    {.name = "zadd", .run = run_zadd, .arity = -4, .flags = ADDS, .categories = ACL_SORTEDSET,
     .keys = {KEY(1, KEY_UPDATE)},
     .syntax = "key [NX|XX] [GT|LT] [CH] [INCR] score member [score member ...]",
     .summary = "Adds members to a sorted set, or changes their scores.", .member_at = -1},
    {.name = "zincrby", .run = run_zincrby, .arity = 4, .flags = ADDS, .categories = ACL_SORTEDSET,
     .keys = {KEY(1, KEY_ACCESS | KEY_UPDATE)},
     .syntax = "key increment member", .summary = "Adds to a member's score.", .member_at = -1},
    {.name = "zrem", .run = run_zrem, .arity = -3, .flags = CMD_WRITE | CMD_FAST,
     .categories = ACL_SORTEDSET, .keys = {KEY(1, KEY_DELETE)},
     .syntax = "key member [member ...]", .summary = "Removes members from a sorted set.",
     .member_at = 2},
    {.name = "zcard", .run = run_zcard, .arity = 2, .flags = READS, .categories = ACL_SORTEDSET,
     .keys = {KEY(1, KEY_PEEK)},
     .syntax = "key", .summary = "Counts a sorted set's members."},
    {.name = "zscore", .run = run_zscore, .arity = 3, .flags = READS, .categories = ACL_SORTEDSET,
     .keys = {KEY(1, KEY_ACCESS)},
     .syntax = "key member", .summary = "Returns a member's score.", .member_at = 2},
    {.name = "zmscore", .run = run_zmscore, .arity = -3, .flags = READS,
     .categories = ACL_SORTEDSET, .keys = {KEY(1, KEY_ACCESS)},
     .syntax = "key member [member ...]", .summary = "Returns the scores of several members.",
     .member_at = 2},
    {.name = "zrank", .run = run_zrank, .arity = -3, .flags = READS, .categories = ACL_SORTEDSET,
     .keys = {KEY(1, KEY_ACCESS)},
     .syntax = "key member [WITHSCORE]",
     .summary = "Returns a member's rank, from the lowest score up.", .member_at = 2},
    {.name = "zrevrank", .run = run_zrevrank, .arity = -3, .flags = READS,
     .categories = ACL_SORTEDSET, .keys = {KEY(1, KEY_ACCESS)},
     .syntax = "key member [WITHSCORE]",
     .summary = "Returns a member's rank, from the highest score down.", .member_at = 2},
};
// clang-format on
REGISTER_COMMANDS(commands)
