#include "core/keyspace/survey.h"

#include "core/worker/core.h"

static _Thread_local struct survey *in_hand;

static void visit_key(struct key *key)
{
    in_hand->visit(key, in_hand->context);
}

static uint64_t go_on(struct errand *errand)
{
    in_hand = CONTAINER_OF(errand, struct survey, errand);
    return key_walk_go_on(&in_hand->cores[this_core.index].walk);
}

void survey_start(struct survey *survey, survey_visitor *visit, void *context)
{
    *survey = (struct survey){.errand.step = go_on, .visit = visit, .context = context};
    for (unsigned core = 0; core < core_count; core++)
        survey->cores[core].walk = (struct key_walk){visit_key, SHARDS_PER_CORE};
    errand_start(&survey->errand);
}

int survey_percent(const struct survey *survey)
{
    unsigned done = shard_count;
    for (unsigned core = 0; core < core_count; core++)
        done -= LOAD_RELAXED(survey->cores[core].walk.shards_left);
    return (int)(100 * done / shard_count);
}
