/* The row for lists in the table of value types. */
#include "core/store/keyspace/value_type.h"
#include "core/types/lists/list.h"

static void visit_for_sort(const void *list, size_t start, size_t count, bool is_reversed,
                           element_visitor *visit, void *context)
{
    list_visit(list, start, count, is_reversed ? LIST_HEAD : LIST_TAIL, visit, context);
}

static const struct sort_source sort_source = {.is_ordered = true, .visit = visit_for_sort};

VALUE_TYPE(list, "list", EVENT_LIST, &sort_source)
