#include "core/hashes/table.h"

#include "core/heap/blocks.h"

enum { MARK_BITS = 7, MARK_GOES_ON = 1 << MARK_BITS, MARK_BYTES_MAX = 5 };

struct record {
    struct dict_node node;
};
static_assert(sizeof(struct record) == 16 && sizeof(struct deadline_node) == 32, "see table.h");

static const uint8_t *mark_of(const struct record *record)
{
    return (const uint8_t *)(record + 1) + record->node.key_length;
}

/* Which is in the tree unless its deadline is 0. */
static bool has_timer(const struct record *record)
{
    return *mark_of(record) & 1;
}

static struct record *record_of(struct dict_node *node)
{
    return node ? CONTAINER_OF(node, struct record, node) : NULL;
}

static struct deadline_node *timer_of(struct record *record)
{
    return (struct deadline_node *)(void *)record - 1;
}

static void *block_of(struct dict_node *node)
{
    struct record *record = record_of(node);
    return has_timer(record) ? (void *)timer_of(record) : record;
}

static struct bytes value_of(const struct record *record)
{
    const uint8_t *at = mark_of(record);
    size_t mark = *at % MARK_GOES_ON;
    for (unsigned shift = MARK_BITS; *at++ & MARK_GOES_ON; shift += MARK_BITS)
        mark |= (size_t)(*at % MARK_GOES_ON) << shift;
    return (struct bytes){(const char *)at, mark / 2};
}

static int64_t deadline_of(struct record *record)
{
    return has_timer(record) ? timer_of(record)->deadline_ms : 0;
}

static void describe(struct record *record, struct hash_field *field)
{
    field->name = dict_key(&record->node);
    field->value = value_of(record);
    field->deadline_ms = deadline_of(record);
}

static void visit_record(struct record *record, hash_visitor *visit, void *context)
{
    struct hash_field field;
    describe(record, &field);
    visit(&field, context);
}

static struct record *find(const struct field_table *table, struct bytes name)
{
    return record_of(dict_find(&table->records.dict, name));
}

static struct record *record_new(struct field_table *table, struct bytes name, struct bytes value,
                                 bool is_timed)
{
    uint8_t mark[MARK_BYTES_MAX];
    size_t mark_length = 0, rest = 2 * value.length + is_timed;
    for (; rest >= MARK_GOES_ON; rest >>= MARK_BITS)
        mark[mark_length++] = (uint8_t)(rest | MARK_GOES_ON);
    mark[mark_length++] = (uint8_t)rest;
    size_t before = is_timed ? sizeof(struct deadline_node) : 0;
    char *block = memory_alloc(MEMORY_DATA, before + sizeof(struct record) + name.length +
                                                mark_length + value.length);
    if (!block)
        return NULL;
    table->records.bytes += memory_size(block);
    struct record *record = (void *)(block + before);
    *record = (struct record){{.key_length = (uint32_t)name.length}};
    if (is_timed)
        timer_of(record)->deadline_ms = 0;
    memcpy(mempcpy(mempcpy(record + 1, name.data, name.length), mark, mark_length), value.data,
           value.length);
    return record;
}

/* The record is in the dict, and has a timer unless the deadline is 0. */
static void retime(struct field_table *table, struct record *record, int64_t deadline_ms)
{
    if (likely(deadline_of(record) == deadline_ms))
        return;
    struct deadline_node *timer = timer_of(record);
    bool was_first = timer->deadline_ms == table->first_deadline_ms;
    if (timer->deadline_ms)
        deadlines_remove(&table->deadlines, timer);
    timer->deadline_ms = deadline_ms;
    timer->priority = record->node.hash;
    if (deadline_ms)
        deadlines_add(&table->deadlines, timer);
    if (was_first || deadline_ms < table->first_deadline_ms)
        table->first_deadline_ms =
            table->deadlines ? deadlines_first(table->deadlines)->deadline_ms : 0;
}

static void record_free(struct field_table *table, struct record *record)
{
    retime(table, record, 0);
    table->records.bytes -= memory_size(block_of(&record->node));
    memory_free(MEMORY_DATA, block_of(&record->node));
}

/* `value` may be the record's own. */
static bool update(struct field_table *table, struct record *record, struct bytes value,
                   int64_t deadline_ms)
{
    if (value.length != value_of(record).length || (deadline_ms && !has_timer(record))) {
        struct record *old = record;
        record = record_new(table, dict_key(&old->node), value, deadline_ms != 0);
        if (!record)
            return false;
        dict_replace(&table->records.dict, &old->node, &record->node);
        record_free(table, old);
    } else if (value.data != value_of(record).data) {
        memcpy((char *)value_of(record).data, value.data, value.length);
    }
    retime(table, record, deadline_ms);
    return true;
}

struct field_table *field_table_new(void)
{
    return memory_zalloc(MEMORY_DATA, sizeof(struct field_table));
}

bool field_table_free_step(struct field_table *table, size_t budget)
{
    if (!records_free_step(&table->records, budget, block_of))
        return false;
    memory_free(MEMORY_DATA, table);
    return true;
}

/* The tree breaks ties by address, so the timer leaves it and enters anew. */
static void move_record(struct dict_node *node, void *context)
{
    struct field_table *table = context;
    char *block = block_of(node), *successor = blocks_successor(block);
    if (!successor)
        return;
    struct record *old = record_of(node), *record = (void *)(successor + ((char *)old - block));
    dict_replace(&table->records.dict, node, &record->node);
    if (deadline_of(old)) {
        deadlines_remove(&table->deadlines, timer_of(old));
        deadlines_add(&table->deadlines, timer_of(record));
    }
    memory_free(MEMORY_DATA, block);
}

uint32_t field_table_move_parts(struct field_table *table, uint32_t cursor)
{
    return records_move_some(&table->records, cursor, move_record, table);
}

bool field_table_find(const struct field_table *table, struct bytes name, struct hash_field *field)
{
    struct record *record = find(table, name);
    if (record)
        describe(record, field);
    return record != NULL;
}

enum hash_outcome field_table_put(struct field_table *table, struct bytes name, struct bytes value,
                                  int64_t deadline_ms)
{
    struct record *record = find(table, name);
    if (deadline_ms == HASH_KEEP_DEADLINE)
        deadline_ms = record ? deadline_of(record) : 0;
    if (record)
        return update(table, record, value, deadline_ms) ? HASH_REPLACED : HASH_FAILED;
    record = record_new(table, name, value, deadline_ms != 0);
    if (!record)
        return HASH_FAILED;
    if (!dict_add(&table->records.dict, &record->node)) {
        record_free(table, record);
        return HASH_FAILED;
    }
    retime(table, record, deadline_ms);
    return HASH_ADDED;
}

bool field_table_set_deadline(struct field_table *table, struct bytes name, int64_t deadline_ms)
{
    struct record *record = find(table, name);
    assert(record);
    return update(table, record, value_of(record), deadline_ms);
}

static void remove_record(struct field_table *table, struct record *record)
{
    dict_remove(&table->records.dict, &record->node);
    record_free(table, record);
}

bool field_table_remove(struct field_table *table, struct bytes name)
{
    struct record *record = find(table, name);
    if (record)
        remove_record(table, record);
    return record != NULL;
}

size_t field_table_remove_dead(struct field_table *table, int64_t now_ms, size_t limit,
                               hash_visitor *visit, void *context)
{
    size_t count = 0;
    for (; count < limit && table->deadlines && table->first_deadline_ms < now_ms; count++) {
        struct record *record = (void *)(deadlines_first(table->deadlines) + 1);
        visit_record(record, visit, context);
        remove_record(table, record);
    }
    return count;
}

uint32_t field_table_scan(const struct field_table *table, uint32_t cursor, hash_visitor *visit,
                          void *context)
{
    struct dict_node *node;
    cursor = dict_scan(&table->records.dict, cursor, &node);
    for (; node; node = node->next)
        visit_record(record_of(node), visit, context);
    return cursor;
}

void field_table_pick(const struct field_table *table, struct random *random, hash_visitor *visit,
                      void *context)
{
    visit_record(record_of(dict_random(&table->records.dict, random)), visit, context);
}
