#include "core/store/rdb/layout.h"

/* Skips a part that is neither a group nor a module's data. */
static inline void skip_scalar(struct rdb_input *input, char kind)
{
    if (likely(kind == 's')) {
        rdb_skip_string(input);
    } else if (kind == 'l') {
        rdb_take_length(input);
    } else if (kind == 't') {
        unsigned length = rdb_take_byte(input);
        rdb_take(input, length < RDB_SCORE_NAN ? length : 0);
    } else {
        assert(kind >= '1' && kind <= '9');
        rdb_take(input, (uint64_t)(kind - '0'));
    }
}

/* A module's values are not counted. Each has a tag, and tag 0 ends them. Returns whether another
 * tag follows. */
static bool skip_module_value(struct rdb_input *input)
{
    static const char kinds[] = {[1] = 'l', [2] = 'l', [3] = '4', [4] = '8', [5] = 's'};
    uint64_t tag = rdb_take_length(input);
    if (tag >= ARRAY_COUNT(kinds))
        return rdb_fail(input, "a module's data is damaged");
    if (tag)
        skip_scalar(input, kinds[tag]);
    return tag != 0;
}

/* Returns the index that follows the group which opens at `part`. */
static size_t after_group(const char *layout, size_t part)
{
    int depth = 0;
    do {
        assert(layout[part]);
        depth += (layout[part] == '(') - (layout[part] == ')');
        part++;
    } while (depth);
    return part;
}

/* Skips one part, and returns the index of the next. A fault leaves the cursor unchanged. */
static inline size_t skip_part(struct rdb_layout_cursor *cursor, struct rdb_input *input,
                               const char *layout, size_t part)
{
    if (layout[part] == ')') {
        if (--cursor->groups[cursor->depth - 1].repeats_left)
            return cursor->groups[cursor->depth - 1].first_part;
        cursor->depth--;
    } else if (layout[part] == '(') {
        uint64_t repeats = rdb_take_length(input);
        if (!repeats || input->fault)
            return after_group(layout, part);
        assert(cursor->depth < RDB_LAYOUT_DEPTH_MAX);
        cursor->groups[cursor->depth].first_part = part + 1;
        cursor->groups[cursor->depth++].repeats_left = repeats;
    } else if (layout[part] == 'm') {
        return skip_module_value(input) ? part : part + 1;
    } else {
        skip_scalar(input, layout[part]);
    }
    return part + 1;
}

void rdb_skip_layout(struct rdb_layout_cursor *cursor, struct rdb_input *input, const char *layout)
{
    const uint8_t *start = input->at;
    rdb_take(input, cursor->offset);
    if (input->fault)
        return;
    for (size_t part = cursor->part; layout[part];) {
        const uint8_t *at = input->at;
        size_t next = skip_part(cursor, input, layout, part);
        if (unlikely(input->fault)) {
            cursor->offset = (size_t)(at - start);
            cursor->part = part;
            return;
        }
        part = next;
    }
    cursor->offset = cursor->part = 0;
}
