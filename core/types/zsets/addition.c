#include "core/types/zsets/addition.h"

#include "core/base/memory.h"
#include "core/types/zsets/access.h"

enum { SCORES_ON_STACK = 16 };

struct progress {
    const struct zset_addition *addition;
    double *scores;
    size_t count, done, added, rescored;
    enum zset_outcome last;
};

/* Returns the position of the first argument of that group. */
static size_t group_at(const struct progress *progress, size_t index)
{
    return progress->addition->first + progress->addition->stride * index;
}

static void add_members(const struct call *call, struct progress *progress, struct zset **zset)
{
    for (; progress->done < progress->count; progress->done++) {
        progress->last = zset_update(zset, call->argv[group_at(progress, progress->done + 1) - 1],
                                     &progress->scores[progress->done], progress->addition->rules);
        if (progress->last < ZSET_RULED_OUT)
            return;
        progress->added += progress->last == ZSET_ADDED;
        progress->rescored += progress->last == ZSET_RESCORED;
    }
}

/* If memory runs out part of the way through, an existing set keeps the members already added, and
 * only they are logged. A new set is created with all members or not at all. */
static void add_to_key(struct call *call, struct progress *progress, struct key *key)
{
    struct zset *zset = key->item ? zset_at(key) : zset_new();
    progress->last = ZSET_NO_MEMORY;
    if (zset)
        add_members(call, progress, &zset);
    if (!key->item &&
        (progress->last == ZSET_NO_MEMORY || !key_put_object(key, TYPE_ZSET, zset, NULL))) {
        progress->last = ZSET_NO_MEMORY;
        zset_free(zset);
        return;
    }
    if (progress->added + progress->rescored == 0) {
        item_set_object(key->item, zset);
        return;
    }
    zset_changed(call, key, zset, progress->addition->rules & ZSET_INCREMENTS ? "zincr" : "zadd");
    if (unlikely(progress->done < progress->count))
        call_log(call, group_at(progress, progress->done), call->argv);
}

static void add_and_reply(struct call *call, struct progress *progress)
{
    const struct zset_addition *addition = progress->addition;
    struct key key;
    for (size_t i = 0; i < progress->count; i++)
        if (!addition->read_score(call, group_at(progress, i), &progress->scores[i]))
            return;
    if (!call_find_typed(call, &key, 1, FOR_WRITING, TYPE_ZSET))
        return;
    progress->last = ZSET_RULED_OUT;
    if (key.item || !(addition->rules & ZSET_ONLY_PRESENT))
        add_to_key(call, progress, &key);
    if (progress->last == ZSET_NO_MEMORY)
        call_out_of_memory(call);
    else if (progress->last == ZSET_NOT_A_NUMBER)
        call_error(call, "ERR resulting score is not a number (NaN)");
    else if (!(addition->rules & ZSET_INCREMENTS))
        reply_integer(call->reply, (int64_t)(progress->added +
                                             (addition->counts_changes ? progress->rescored : 0)));
    else if (progress->last == ZSET_RULED_OUT)
        reply_null(call->reply);
    else
        reply_double(call->reply, progress->scores[0]);
}

void zset_add_and_reply(struct call *call, const struct zset_addition *addition)
{
    double on_stack[SCORES_ON_STACK] = {0};
    struct progress progress = {.addition = addition,
                                .count = (call->argc - addition->first) / addition->stride};
    progress.scores = progress.count <= SCORES_ON_STACK
                          ? on_stack
                          : memory_alloc(MEMORY_BUFFERS, progress.count * sizeof(double));
    if (progress.scores)
        add_and_reply(call, &progress);
    else
        call_out_of_memory(call);
    if (progress.scores != on_stack)
        memory_free(MEMORY_BUFFERS, progress.scores);
}
