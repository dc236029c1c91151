#include "core/base/cpu_list.h"

#include <sched.h>

#include "core/base/number.h"

enum cpu_list_result cpu_list_parse(struct bytes text, int *cpus, size_t capacity, size_t *count)
{
    *count = 0;
    while (text.length) {
        struct bytes range = bytes_take_until(&text, ", ");
        if (!range.length)
            continue;
        bool single = !memchr(range.data, '-', range.length);
        int64_t first, last;
        struct bytes start = bytes_take_until(&range, "-");
        if (!parse_integer(start, &first) || !parse_integer(single ? start : range, &last) ||
            first > last || last >= CPU_SETSIZE)
            return CPU_LIST_MALFORMED;
        if ((size_t)(last - first) >= capacity - *count)
            return CPU_LIST_TOO_LONG;
        while (first <= last)
            cpus[(*count)++] = (int)first++;
    }
    return CPU_LIST_OK;
}
