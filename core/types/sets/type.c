/* The row for sets in the table of value types. */
#include "core/store/keyspace/value_type.h"
#include "core/types/sets/set.h"

struct adapter {
    element_visitor *visit;
    void *context;
};

static void pass_member(struct bytes member, void *context)
{
    const struct adapter *adapter = context;
    adapter->visit(member, adapter->context);
}

static void visit_for_sort(const void *set, size_t start, size_t count, bool is_reversed,
                           element_visitor *visit, void *context)
{
    (void)start, (void)count, (void)is_reversed;
    set_visit(set, pass_member, &(struct adapter){.visit = visit, .context = context});
}

static const struct sort_source sort_source = {.is_ordered = false, .visit = visit_for_sort};

VALUE_TYPE(set, "set", EVENT_SET, &sort_source)
