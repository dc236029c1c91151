#include "core/durability/rdb/value.h"

#include "core/runtime/core.h"
#include "core/store/keyspace/value_type.h"
#include "core/store/rdb/codec.h"

/* An index of all the types' encodings. `encoding` is NULL for a code that no codec loads. */
static struct {
    enum item_type type;
    const struct rdb_encoding *encoding;
} by_code[RDB_CODE_COUNT];

AT_LOAD(index_encodings)
{
    for (enum item_type type = 0; type < TYPE_COUNT; type++) {
        const struct rdb_codec *codec = value_types[type]->rdb;
        for (size_t i = 0; codec && i < codec->encoding_count; i++) {
            const struct rdb_encoding *encoding = &codec->encodings[i];
            assert(encoding->layout && !by_code[encoding->code].encoding);
            by_code[encoding->code].type = type;
            by_code[encoding->code].encoding = encoding;
        }
    }
}

const char *rdb_value_layout(enum rdb_code code)
{
    return by_code[code].encoding ? by_code[code].encoding->layout : NULL;
}

static struct item *take_object(struct rdb_input *input, enum rdb_code code, struct bytes name,
                                const struct item_times *times)
{
    DEBUG_ASSERT(on_core());
    const struct value_type *type = value_types[by_code[code].type];
    struct rdb_decoder decoder = {.input = input, .encoding = by_code[code].encoding};
    void *object = type->rdb->decode(&decoder);
    for (size_t i = 0; i < ARRAY_COUNT(decoder.scratches); i++)
        buffer_free(&decoder.scratches[i].expanded);
    if (!object) {
        rdb_fail(input, rdb_has_no_memory);
        return NULL;
    }
    struct item *item = NULL;
    if (!input->fault && (type->may_be_empty || type->count(object)) &&
        !(item = item_new_object(name, by_code[code].type, object, times)))
        rdb_fail(input, rdb_has_no_memory);
    if (!item)
        lazy_free(type->free_step, object);
    return item;
}

struct item *rdb_take_item(struct rdb_input *input, enum rdb_code code, struct bytes name,
                           const struct item_times *times)
{
    if (by_code[code].encoding)
        return take_object(input, code, name, times);
    if (code != RDB_STRING)
        rdb_fail(input, "it holds a type that this server lacks");
    struct rdb_scratch scratch = {0};
    struct bytes value = rdb_take_string(input, &scratch);
    struct item *item = input->fault ? NULL : item_new_string(name, value, times);
    if (unlikely(!item))
        rdb_fail(input, rdb_has_no_memory);
    if (scratch.expanded.data)
        buffer_free(&scratch.expanded);
    return item;
}

bool rdb_store_item(struct key *key, struct item *item)
{
    if (likely(key_reserve(key)))
        return key_put(key, item);
    item_free(item);
    return false;
}
