#include "core/durability/rdb/reader.h"

#include "core/runtime/settings/setting.h"

enum { KEY_BYTES_SHOWN = 128, TEXT_SCORE_SPECIAL = 253 };

static int64_t hides_keys;

static const struct setting settings[] = {
    {.name = "hide-user-data-from-log",
     .type = SETTING_BOOLEAN,
     .number = &hides_keys,
     .initial = "no",
     .help = "Whether an error about a damaged file leaves out the key's name."},
};
REGISTER_SETTINGS(settings)

/* What follows a code: `head`, and then, if there is an `element`, a count and so many elements.
 * s is a string, l a length, a digit so many bytes, t a score as text, and m a module's value. */
static const struct shape {
    const char *head, *element;
} shapes[RDB_CODE_COUNT] = {
    [RDB_STRING] = {"ss"},
    [RDB_LIST] = {"s", "s"},
    [RDB_SET] = {"s", "s"},
    [RDB_ZSET_TEXT_SCORES] = {"s", "st"},
    [RDB_HASH] = {"s", "ss"},
    [RDB_ZSET] = {"s", "s8"},
    [RDB_HASH_ZIPMAP] = {"ss"},
    [RDB_LIST_ZIPLIST] = {"ss"},
    [RDB_SET_INTEGERS] = {"ss"},
    [RDB_ZSET_ZIPLIST] = {"ss"},
    [RDB_HASH_ZIPLIST] = {"ss"},
    [RDB_LIST_OF_ZIPLISTS] = {"s", "s"},
    [RDB_HASH_PACK] = {"ss"},
    [RDB_ZSET_PACK] = {"ss"},
    [RDB_LIST_OF_PACKS] = {"s", "ls"},
    [RDB_SET_PACK] = {"ss"},
    [RDB_EARLY_TIMED_HASH] = {"s", "lss"},
    [RDB_EARLY_TIMED_HASH_PACK] = {"ss"},
    [RDB_TIMED_HASH] = {"s8", "lss"},
    [RDB_TIMED_HASH_PACK] = {"s8s"},
    [RDB_VALKEY_TIMED_HASH] = {"s", "ss8"},

    [RDB_VALKEY_SLOT_IMPORT] = {"s", "ll"},
    [RDB_SLOT_SIZES] = {"lll"},
    [RDB_FUNCTION] = {"s"},
    [RDB_MODULE_DATA] = {"l", "m"},
    [RDB_IDLE_TIME] = {"l"},
    [RDB_FREQUENCY] = {"1"},
    [RDB_AUXILIARY] = {"ss"},
    [RDB_TABLE_SIZES] = {"ll"},
    [RDB_DEADLINE_MS] = {"8"},
    [RDB_DEADLINE_S] = {"4"},
    [RDB_SELECT] = {"l"},
    [RDB_END] = {"8"},
};

static bool is_key(enum rdb_code code)
{
    return code < RDB_FIRST_OPCODE || code == RDB_VALKEY_TIMED_HASH;
}

static inline void skip(struct rdb_input *input, const char *parts)
{
    for (; *parts; parts++) {
        if (likely(*parts == 's')) {
            rdb_skip_string(input);
        } else if (*parts == 'l') {
            rdb_take_length(input);
        } else if (*parts == 't') {
            unsigned length = rdb_take_byte(input);
            rdb_take(input, length < TEXT_SCORE_SPECIAL ? length : 0);
        } else {
            rdb_take(input, (uint64_t)(*parts - '0'));
        }
    }
}

/* A module's values are not counted: each has a tag, and tag 0 ends them. False after that. */
static bool skip_module_value(struct rdb_input *input)
{
    static const char *const by_tag[] = {"", "l", "l", "4", "8", "s"};
    uint64_t tag = rdb_take_length(input);
    if (tag >= ARRAY_COUNT(by_tag))
        return rdb_fail(input, "a module's data is damaged");
    skip(input, by_tag[tag]);
    return tag != 0;
}

static void skip_operands(struct rdb_reader *reader, struct rdb_input *input, const uint8_t *start,
                          struct shape shape)
{
    if (likely(!reader->checked))
        skip(input, shape.head);
    if (likely(!shape.element))
        return;
    bool is_module = shape.element[0] == 'm';
    if (reader->checked)
        input->at = start + reader->checked;
    else
        reader->elements_left = is_module ? UINT64_MAX : rdb_take_length(input);
    while (reader->elements_left && !input->fault) {
        reader->checked = (size_t)(input->at - start);
        if (!is_module)
            skip(input, shape.element);
        else if (!skip_module_value(input))
            return;
        reader->elements_left -= !input->fault;
    }
}

static enum rdb_record_kind read_header(struct rdb_reader *reader, struct bytes input,
                                        struct rdb_record *record, struct buffer *error)
{
    if (input.length < RDB_HEADER_BYTES)
        return RDB_RECORD_INCOMPLETE;
    bool is_valkey = memcmp(input.data, "VALKEY", 6) == 0;
    bool is_header = is_valkey || memcmp(input.data, "REDIS", 5) == 0;
    unsigned version = 0;
    for (size_t i = is_valkey ? 6 : 5; i < RDB_HEADER_BYTES; i++) {
        is_header &= input.data[i] >= '0' && input.data[i] <= '9';
        version = 10 * version + (unsigned)(input.data[i] - '0');
    }
    if (!is_header || !version) {
        buffer_printf(error, "it does not start as an RDB file does, with REDIS or VALKEY");
        return RDB_RECORD_FAULTY;
    }
    if (!rdb_version_is_known(version) || is_valkey != (version == RDB_VERSION_VALKEY)) {
        buffer_printf(error, "its format, %.*s, is newer than this server knows", RDB_HEADER_BYTES,
                      input.data);
        return RDB_RECORD_FAULTY;
    }
    reader->version = version;
    *record = (struct rdb_record){
        .code = RDB_CODE_COUNT, .operands = BYTES(""), .length = RDB_HEADER_BYTES};
    return RDB_RECORD_OTHER;
}

void rdb_name_key(struct bytes operands, struct buffer *error)
{
    if (LOAD_RELAXED(hides_keys))
        return;
    struct rdb_input input = rdb_input_of(operands);
    struct rdb_scratch scratch = {0};
    struct bytes name = rdb_take_string(&input, &scratch);
    if (!input.fault) {
        buffer_printf(error, "key \"");
        buffer_append_escaped(error, (struct bytes){name.data, MIN(name.length, KEY_BYTES_SHOWN)});
        buffer_printf(error, "%s\": ", name.length > KEY_BYTES_SHOWN ? "..." : "");
    }
    buffer_free(&scratch.expanded);
}

static void explain_unknown(enum rdb_code code, struct buffer *error)
{
    if (code == RDB_STREAM || code == RDB_STREAM_2 || code == RDB_STREAM_3 ||
        code == RDB_STREAM_4 || code == RDB_STREAM_5)
        buffer_printf(error, "it holds a stream, a type that this server lacks");
    else if (code == RDB_MODULE || code == RDB_OLD_MODULE || code == RDB_MODULE_KEY_DATA)
        buffer_printf(error, "it holds a module's data, which this server cannot load");
    else if (code == RDB_EARLY_FUNCTION)
        buffer_printf(error, "it holds a function in the format of a Redis 7.0 pre-release");
    else
        buffer_printf(error, "it holds type %u, which is damage or a type that this server lacks",
                      code);
}

bool rdb_read_soft_times(struct bytes operands, struct item_times *times)
{
    struct rdb_input input = rdb_input_of(operands);
    if (!bytes_equal(rdb_take(&input, rdb_take_length(&input)), BYTES(RDB_SOFT_TIMES_FIELD)) ||
        rdb_take_length(&input) != RDB_SOFT_TIMES_BYTES)
        return false;
    int64_t stale_ms = rdb_take_signed(&input, 8), recompute_ms = rdb_take_signed(&input, 8);
    if (input.fault || stale_ms < 0 || recompute_ms < 0)
        return false;
    times->stale_ms = stale_ms;
    times->recompute_ms = recompute_ms;
    return true;
}

/* Redis reads a deadline of -1 as none. Any other that is not positive is long past. */
static void note_opcode(struct rdb_reader *reader, const struct rdb_record *record)
{
    struct rdb_input input = rdb_input_of(record->operands);
    if (record->code == RDB_DEADLINE_MS || record->code == RDB_DEADLINE_S) {
        int64_t deadline_ms = record->code == RDB_DEADLINE_MS ? rdb_take_signed(&input, 8)
                                                              : rdb_take_signed(&input, 4) * 1000;
        reader->times.deadline_ms = deadline_ms == -1 ? 0 : MAX(deadline_ms, 1);
    } else if (record->code == RDB_SELECT) {
        reader->db = rdb_take_length(&input);
    } else if (record->code == RDB_AUXILIARY) {
        rdb_read_soft_times(record->operands, &reader->times);
    }
}

static struct shape shape_of(enum rdb_code code, unsigned version)
{
    if (unlikely(code == RDB_END && version < RDB_VERSION_CHECKSUMS))
        return (struct shape){.head = ""};
    if (unlikely(version == RDB_VERSION_VALKEY && code > RDB_STREAM_3 && code < RDB_FIRST_OPCODE))
        return (struct shape){0};
    return shapes[code];
}

enum rdb_record_kind rdb_read_record(struct rdb_reader *reader, struct bytes input,
                                     struct rdb_record *record, struct buffer *error)
{
    if (unlikely(!reader->version))
        return read_header(reader, input, record, error);
    if (unlikely(!input.length))
        return RDB_RECORD_INCOMPLETE;
    enum rdb_code code = rdb_code_of((uint8_t)input.data[0], reader->version);
    struct bytes operands = {input.data + 1, input.length - 1};
    struct rdb_input rest = rdb_input_of(operands);
    struct shape shape = shape_of(code, reader->version);
    if (likely(shape.head))
        skip_operands(reader, &rest, (const uint8_t *)input.data, shape);
    if (unlikely(rest.fault == rdb_is_cut_short || (!shape.head && input.length == 1)))
        return RDB_RECORD_INCOMPLETE;
    if (unlikely(rest.fault || !shape.head)) {
        if (is_key(code))
            rdb_name_key(operands, error);
        if (shape.head)
            buffer_printf(error, "%s", rest.fault);
        else
            explain_unknown(code, error);
        return RDB_RECORD_FAULTY;
    }
    reader->checked = 0;
    operands.length = (size_t)((const char *)rest.at - operands.data);
    *record = (struct rdb_record){
        .code = code, .operands = operands, .length = operands.length + 1, .times = reader->times};
    if (!is_key(code)) {
        note_opcode(reader, record);
        return RDB_RECORD_OTHER;
    }
    reader->times = (struct item_times){0};
    return RDB_RECORD_KEY;
}
