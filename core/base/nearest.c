#include "core/base/nearest.h"

#include <ctype.h>

enum { LENGTH_MAX = 64 };

struct nearest nearest_start(struct bytes typed)
{
    return (struct nearest){.typed = typed, .name = NULL, .edits = typed.length / 3 + 2};
}

/* Returns the edit distance, or `limit` if it is at least that. An edit adds, drops or changes a
 * letter, or swaps two neighbours. */
static size_t count_edits(struct bytes a, struct bytes b, size_t limit)
{
    if (MAX(a.length, b.length) - MIN(a.length, b.length) >= limit)
        return limit;
    size_t rows[3][LENGTH_MAX + 1] = {0};
    for (size_t i = 0; i <= a.length; i++) {
        size_t *row = rows[i % 3], *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        size_t fewest = i;
        for (size_t j = 0; j <= b.length; j++) {
            row[j] = i + j;
            if (i == 0 || j == 0)
                continue;
            bool differs = tolower((unsigned char)a.data[i - 1]) != b.data[j - 1];
            row[j] = MIN(MIN(above[j], row[j - 1]) + 1, above[j - 1] + differs);
            if (i > 1 && j > 1 && a.data[i - 1] == b.data[j - 2] && a.data[i - 2] == b.data[j - 1])
                row[j] = MIN(row[j], two_above[j - 2] + 1);
            fewest = MIN(fewest, row[j]);
        }
        if (fewest >= limit)
            return limit;
    }
    return rows[a.length % 3][b.length];
}

void nearest_consider(struct nearest *nearest, const char *name)
{
    struct bytes typed = nearest->typed;
    if (typed.length > LENGTH_MAX || strlen(name) > LENGTH_MAX)
        return;
    size_t edits = count_edits(typed, bytes_of(name), nearest->edits);
    if (typed.length > 1 && strncasecmp(typed.data, name, typed.length) == 0)
        edits = MIN(edits, 2);
    if (edits < nearest->edits)
        *nearest = (struct nearest){.typed = typed, .name = name, .edits = edits};
}
