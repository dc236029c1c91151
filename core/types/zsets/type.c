/* The row for sorted sets in the table of value types. */
#include "core/store/keyspace/value_type.h"
#include "core/types/zsets/zset.h"

struct adapter {
    element_visitor *visit;
    void *context;
};

static bool pass_member(struct bytes member, double score, void *context)
{
    (void)score;
    const struct adapter *adapter = context;
    return adapter->visit(member, adapter->context);
}

static void visit_for_sort(const void *zset, size_t start, size_t count, bool is_reversed,
                           element_visitor *visit, void *context)
{
    zset_visit(zset, start, count, is_reversed ? ZSET_DOWNWARDS : ZSET_UPWARDS, pass_member,
               &(struct adapter){.visit = visit, .context = context});
}

static const struct sort_source sort_source = {.is_ordered = true, .visit = visit_for_sort};

VALUE_TYPE(zset, "zset", EVENT_ZSET, &sort_source)
