#include "core/durability/rdb/value.h"

#include <math.h>

#include "core/store/keyspace/value_type.h"
#include "core/store/rdb/sequence.h"
#include "core/types/hashes/hash.h"
#include "core/types/lists/list.h"
#include "core/types/sets/set.h"
#include "core/types/zsets/zset.h"

enum { NODE_IS_ELEMENT = 1, NODE_IS_PACK = 2 };
enum { SCORE_NAN = 253, SCORE_INFINITY = 254, SCORE_MINUS_INFINITY = 255 };

static const struct encoding {
    enum item_type type; /* TYPE_STRING for what is no collection of ours */
    enum sequence_form form;
} encodings[RDB_CODE_COUNT] = {
    [RDB_LIST] = {TYPE_LIST, SEQUENCE_PLAIN},
    [RDB_LIST_ZIPLIST] = {TYPE_LIST, SEQUENCE_ZIPLIST},
    [RDB_LIST_OF_ZIPLISTS] = {TYPE_LIST, SEQUENCE_ZIPLIST},
    [RDB_LIST_OF_PACKS] = {TYPE_LIST, SEQUENCE_PACK},
    [RDB_SET] = {TYPE_SET, SEQUENCE_PLAIN},
    [RDB_SET_INTEGERS] = {TYPE_SET, SEQUENCE_INTEGERS},
    [RDB_SET_PACK] = {TYPE_SET, SEQUENCE_PACK},
    [RDB_ZSET] = {TYPE_ZSET, SEQUENCE_PLAIN},
    [RDB_ZSET_TEXT_SCORES] = {TYPE_ZSET, SEQUENCE_PLAIN},
    [RDB_ZSET_ZIPLIST] = {TYPE_ZSET, SEQUENCE_ZIPLIST},
    [RDB_ZSET_PACK] = {TYPE_ZSET, SEQUENCE_PACK},
    [RDB_HASH] = {TYPE_HASH, SEQUENCE_PLAIN},
    [RDB_HASH_ZIPMAP] = {TYPE_HASH, SEQUENCE_ZIPMAP},
    [RDB_HASH_ZIPLIST] = {TYPE_HASH, SEQUENCE_ZIPLIST},
    [RDB_HASH_PACK] = {TYPE_HASH, SEQUENCE_PACK},
    [RDB_EARLY_TIMED_HASH] = {TYPE_HASH, SEQUENCE_PLAIN},
    [RDB_EARLY_TIMED_HASH_PACK] = {TYPE_HASH, SEQUENCE_PACK},
    [RDB_TIMED_HASH] = {TYPE_HASH, SEQUENCE_PLAIN},
    [RDB_TIMED_HASH_PACK] = {TYPE_HASH, SEQUENCE_PACK},
    [RDB_VALKEY_TIMED_HASH] = {TYPE_HASH, SEQUENCE_PLAIN},
};

struct builder {
    struct rdb_input *input;
    enum rdb_code code;
    union {
        void *object;
        struct list *list;
        struct set *set;
        struct zset *zset;
        struct hash *hash;
    };
    size_t count;
    uint64_t first_deadline_ms;
    struct sequence sequence;
    struct rdb_scratch scratches[3];
};

static struct bytes take(struct builder *builder, unsigned scratch)
{
    return sequence_take(&builder->sequence, &builder->scratches[scratch]);
}

static void note_outcome(struct builder *builder, bool has_failed, bool is_new)
{
    builder->count++;
    if (has_failed)
        rdb_fail(builder->input, rdb_has_no_memory);
    else if (!is_new)
        rdb_fail(builder->input, "a member or field comes twice");
}

static void add_element(struct builder *builder, struct bytes element)
{
    note_outcome(builder, !list_push(&builder->list, LIST_TAIL, element), true);
}

static void add_member(struct builder *builder)
{
    enum set_outcome outcome = set_add(&builder->set, take(builder, 0));
    note_outcome(builder, outcome == SET_FAILED, outcome == SET_ADDED);
}

static double take_score(struct builder *builder)
{
    double score;
    struct bytes text;
    if (builder->code == RDB_ZSET) {
        uint64_t bits = rdb_take_fixed(builder->input, sizeof bits);
        memcpy(&score, &bits, sizeof score);
        return score;
    }
    if (builder->code == RDB_ZSET_TEXT_SCORES) {
        unsigned length = rdb_take_byte(builder->input);
        if (length >= SCORE_NAN)
            return length == SCORE_NAN ? NAN : length == SCORE_INFINITY ? INFINITY : -INFINITY;
        text = rdb_take(builder->input, length);
    } else {
        text = take(builder, 1);
    }
    return parse_double(text, &score) ? score : NAN;
}

static void add_scored_member(struct builder *builder)
{
    struct bytes member = take(builder, 0);
    double score = take_score(builder);
    if (isnan(score)) {
        rdb_fail(builder->input, "a score is not a number");
        return;
    }
    bool is_put = zset_put(&builder->zset, member, score);
    note_outcome(builder, !is_put, zset_count(builder->zset) > builder->count);
}

static uint64_t take_deadline_before_field(struct builder *builder)
{
    if (builder->code != RDB_TIMED_HASH && builder->code != RDB_EARLY_TIMED_HASH)
        return 0;
    uint64_t stored = rdb_take_length(builder->input);
    if (!stored || builder->code == RDB_EARLY_TIMED_HASH)
        return stored;
    return MAX(MIN(stored, HASH_DEADLINE_MAX_MS) + builder->first_deadline_ms - 1, 1);
}

static uint64_t take_deadline_after_field(struct builder *builder)
{
    int64_t deadline_ms = 0;
    if (builder->code == RDB_VALKEY_TIMED_HASH) {
        deadline_ms = rdb_take_signed(builder->input, sizeof deadline_ms);
        return deadline_ms == -1 ? 0 : (uint64_t)MAX(deadline_ms, 1);
    }
    if ((builder->code == RDB_TIMED_HASH_PACK || builder->code == RDB_EARLY_TIMED_HASH_PACK) &&
        (!parse_integer(take(builder, 2), &deadline_ms) || deadline_ms < 0))
        return rdb_fail(builder->input, "a field's deadline is not a time");
    return (uint64_t)deadline_ms;
}

static void add_field(struct builder *builder)
{
    uint64_t deadline_ms = take_deadline_before_field(builder);
    struct bytes name = take(builder, 0), value = take(builder, 1);
    deadline_ms |= take_deadline_after_field(builder);
    enum hash_outcome outcome =
        hash_put(&builder->hash, name, value, (int64_t)MIN(deadline_ms, HASH_DEADLINE_MAX_MS));
    note_outcome(builder, outcome == HASH_FAILED, outcome == HASH_ADDED);
}

static void add_sequence(struct builder *builder, struct encoding encoding)
{
    sequence_open(&builder->sequence, encoding.form, builder->input);
    while (sequence_has_more(&builder->sequence)) {
        if (encoding.type == TYPE_LIST)
            add_element(builder, take(builder, 0));
        else if (encoding.type == TYPE_SET)
            add_member(builder);
        else if (encoding.type == TYPE_ZSET)
            add_scored_member(builder);
        else
            add_field(builder);
    }
    sequence_close(&builder->sequence);
}

static void add_nodes(struct builder *builder, struct encoding encoding)
{
    struct rdb_input *input = builder->input;
    for (uint64_t left = rdb_take_length(input); left && !input->fault; left--) {
        uint64_t node = builder->code == RDB_LIST_OF_PACKS ? rdb_take_length(input) : NODE_IS_PACK;
        if (node == NODE_IS_PACK)
            add_sequence(builder, encoding);
        else if (node == NODE_IS_ELEMENT)
            add_element(builder, rdb_take_string(input, builder->scratches));
        else
            rdb_fail(input, "a list has an unknown kind of node");
    }
}

static void *new_collection(enum item_type type)
{
    return type == TYPE_LIST   ? (void *)list_new()
           : type == TYPE_SET  ? (void *)set_new()
           : type == TYPE_ZSET ? (void *)zset_new()
                               : (void *)hash_new();
}

static struct item *take_collection(struct rdb_input *input, enum rdb_code code, struct bytes name,
                                    const struct item_times *times)
{
    struct encoding encoding = encodings[code];
    struct builder builder = {
        .input = input, .code = code, .object = new_collection(encoding.type)};
    if (!builder.object) {
        rdb_fail(input, rdb_has_no_memory);
        return NULL;
    }
    if (code == RDB_TIMED_HASH || code == RDB_TIMED_HASH_PACK) {
        uint64_t first_ms = rdb_take_fixed(input, sizeof first_ms);
        builder.first_deadline_ms = MIN(first_ms, HASH_DEADLINE_MAX_MS);
    }
    if (code == RDB_LIST_OF_PACKS || code == RDB_LIST_OF_ZIPLISTS)
        add_nodes(&builder, encoding);
    else
        add_sequence(&builder, encoding);
    for (size_t i = 0; i < ARRAY_COUNT(builder.scratches); i++)
        buffer_free(&builder.scratches[i].expanded);

    struct item *item = NULL;
    if (!input->fault && builder.count &&
        !(item = item_new_object(name, encoding.type, builder.object, times)))
        rdb_fail(input, rdb_has_no_memory);
    if (!item)
        lazy_free(value_types[encoding.type]->free_step, builder.object);
    return item;
}

struct item *rdb_take_item(struct rdb_input *input, enum rdb_code code, struct bytes name,
                           const struct item_times *times)
{
    if (encodings[code].type != TYPE_STRING)
        return take_collection(input, code, name, times);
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
