#include "core/durability/rdb/writer.h"

#include <endian.h>
#include <lzf.h>
#include <stdio.h>

#include "core/runtime/settings/setting.h"
#include "core/types/hashes/hash.h"
#include "core/types/lists/list.h"
#include "core/types/sets/set.h"
#include "core/types/zsets/zset.h"

enum {
    LENGTH_BYTES_MAX = 9,
    INTEGER_DIGITS_MAX = 11,
    /* Shorter strings gain too little, and longer ones would hold up their core. */
    COMPRESSED_BYTES_MIN = 64,
    COMPRESSED_BYTES_MAX = 64 * 1024,
    COMPRESSED_HEADER_MAX = 1 + 2 * LENGTH_BYTES_MAX,
};

static int64_t compression;

static const struct setting settings[] = {
    {.name = "rdbcompression",
     .type = SETTING_BOOLEAN,
     .number = &compression,
     .initial = "yes",
     .help = "Whether snapshots compress strings of 64 bytes to 64 KiB with LZF."},
};
REGISTER_SETTINGS(settings)

bool rdb_compresses(void)
{
    return LOAD_RELAXED(compression);
}

void rdb_format_header(char header[static RDB_HEADER_BYTES + 1], unsigned version)
{
    (void)snprintf(header, RDB_HEADER_BYTES + 1, "REDIS%04u", version % 10000);
}

void rdb_put_byte(struct buffer *out, unsigned byte)
{
    if (buffer_reserve(out, 1))
        out->data[out->length++] = (char)byte;
}

void rdb_put_fixed(struct buffer *out, uint64_t value, size_t size)
{
    value = htole64(value);
    buffer_append(out, (struct bytes){(const char *)&value, size});
}

static inline char *encode_length(char *at, uint64_t length)
{
    if (likely(length < RDB_LENGTH_14_BITS)) {
        *at = (char)length;
        return at + 1;
    }
    if (length < RDB_LENGTH_14_BITS << 8)
        return mempcpy(at, &(uint16_t){htobe16((uint16_t)(RDB_LENGTH_14_BITS << 8 | length))}, 2);
    *at++ = (char)(length <= UINT32_MAX ? RDB_LENGTH_32_BITS : RDB_LENGTH_64_BITS);
    return length <= UINT32_MAX ? mempcpy(at, &(uint32_t){htobe32((uint32_t)length)}, 4)
                                : mempcpy(at, &(uint64_t){htobe64(length)}, 8);
}

void rdb_put_length(struct buffer *out, uint64_t length)
{
    if (buffer_reserve(out, LENGTH_BYTES_MAX))
        out->length = (size_t)(encode_length(out->data + out->length, length) - out->data);
}

static bool put_as_integer(struct buffer *out, struct bytes text)
{
    int64_t value;
    if (!parse_integer(text, &value) || value != (int32_t)value)
        return false;
    unsigned size_bits = value == (int8_t)value ? 0 : value == (int16_t)value ? 1 : 2;
    rdb_put_byte(out, RDB_INTEGER_8_BITS + size_bits);
    rdb_put_fixed(out, (uint64_t)value, 1U << size_bits);
    return true;
}

/* There is room for the text as it is. Returns the end, or NULL if it would not be shorter. */
static char *encode_compressed(char *at, struct bytes text)
{
    char *packed = at + COMPRESSED_HEADER_MAX;
    unsigned length = lzf_compress(text.data, (unsigned)text.length, packed,
                                   (unsigned)text.length - COMPRESSED_HEADER_MAX);
    if (!length)
        return NULL;
    *at++ = (char)RDB_COMPRESSED;
    at = encode_length(encode_length(at, length), text.length);
    return (char *)memmove(at, packed, length) + length;
}

void rdb_put_string(const struct rdb_writer *writer, struct bytes text)
{
    struct buffer *out = writer->out;
    if ((text.length - 1 < INTEGER_DIGITS_MAX && text.data[0] <= '9' &&
         put_as_integer(out, text)) ||
        !buffer_reserve(out, LENGTH_BYTES_MAX + text.length))
        return;
    char *at = out->data + out->length, *end = NULL;
    if (text.length >= COMPRESSED_BYTES_MIN && text.length <= COMPRESSED_BYTES_MAX &&
        writer->may_compress)
        end = encode_compressed(at, text);
    if (!end)
        end = mempcpy(encode_length(at, text.length), text.data, text.length);
    out->length = (size_t)(end - out->data);
}

void rdb_put_auxiliary(struct buffer *out, const char *name, struct bytes value)
{
    rdb_put_byte(out, RDB_AUXILIARY);
    rdb_put_string(&(struct rdb_writer){.out = out}, bytes_of(name));
    rdb_put_string(&(struct rdb_writer){.out = out}, value);
}

void rdb_put_soft_times(struct buffer *out, const struct item_times *times)
{
    if (likely(!times->stale_ms && !times->recompute_ms))
        return;
    uint64_t pair[] = {htole64((uint64_t)times->stale_ms), htole64((uint64_t)times->recompute_ms)};
    rdb_put_auxiliary(out, RDB_SOFT_TIMES_FIELD, (struct bytes){(const char *)pair, sizeof pair});
}

static bool is_timed_hash(const struct item *item)
{
    return item_type(item) == TYPE_HASH && hash_first_deadline_ms(item_object(item));
}

unsigned rdb_version_for(const struct item *item)
{
    return is_timed_hash(item) ? RDB_VERSION_FIELD_TIMES : RDB_VERSION_WRITTEN;
}

void rdb_put_type(const struct rdb_writer *writer, const struct item *item)
{
    static const uint8_t codes[TYPE_COUNT] = {[TYPE_STRING] = RDB_STRING,
                                              [TYPE_HASH] = RDB_HASH,
                                              [TYPE_LIST] = RDB_LIST,
                                              [TYPE_SET] = RDB_SET,
                                              [TYPE_ZSET] = RDB_ZSET};
    rdb_put_byte(writer->out, is_timed_hash(item) ? RDB_TIMED_HASH : codes[item_type(item)]);
}

void rdb_put_key(const struct rdb_writer *writer, const struct item *item)
{
    struct item_times times = item_times(item);
    rdb_put_soft_times(writer->out, &times);
    if (times.deadline_ms) {
        rdb_put_byte(writer->out, RDB_DEADLINE_MS);
        rdb_put_fixed(writer->out, (uint64_t)times.deadline_ms, sizeof(int64_t));
    }
    rdb_put_type(writer, item);
    rdb_put_string(writer, item_key(item));
}

size_t rdb_element_count(const struct item *item)
{
    switch (item_type(item)) {
    case TYPE_HASH:
        return hash_count(item_object(item));
    case TYPE_LIST:
        return list_count(item_object(item));
    case TYPE_SET:
        return set_count(item_object(item));
    case TYPE_ZSET:
        return zset_count(item_object(item));
    default:
        return 1;
    }
}

enum { BYTES_PER_ELEMENT = 64 }; /* what counts as one more element against a budget */

struct visit {
    const struct rdb_writer *writer;
    int64_t first_deadline_ms;
    size_t count, spent, budget;
};

static bool put_element(struct bytes element, void *context)
{
    struct visit *visit = context;
    rdb_put_string(visit->writer, element);
    visit->count++;
    return (visit->spent += 1 + element.length / BYTES_PER_ELEMENT) < visit->budget;
}

static void put_member(struct bytes member, void *context)
{
    put_element(member, context);
}

static bool put_scored_member(struct bytes member, double score, void *context)
{
    bool goes_on = put_element(member, context);
    uint64_t bits;
    memcpy(&bits, &score, sizeof bits);
    rdb_put_fixed(((struct visit *)context)->writer->out, bits, sizeof bits);
    return goes_on;
}

/* A deadline is counted from the first one, plus one; 0 is none. */
static void put_field(const struct hash_field *field, void *context)
{
    struct visit *visit = context;
    if (visit->first_deadline_ms)
        rdb_put_length(
            visit->writer->out,
            field->deadline_ms ? (uint64_t)(field->deadline_ms - visit->first_deadline_ms) + 1 : 0);
    put_element(field->name, visit);
    put_element(field->value, visit);
}

static bool scan_some(const struct item *item, struct rdb_cursor *cursor, struct visit *visit)
{
    const void *object = item_object(item);
    uint32_t at = (uint32_t)cursor->position;
    do
        at = item_type(item) == TYPE_HASH ? hash_scan(object, at, put_field, visit)
                                          : set_scan(object, at, put_member, visit);
    while (at && visit->spent < visit->budget);
    cursor->position = at;
    return at == 0;
}

bool rdb_put_elements(const struct rdb_writer *writer, const struct item *item,
                      struct rdb_cursor *cursor, size_t budget)
{
    const void *object = item_object(item);
    enum item_type type = item_type(item);
    struct visit visit = {.writer = writer,
                          .first_deadline_ms =
                              type == TYPE_HASH ? hash_first_deadline_ms(object) : 0,
                          .budget = budget};
    size_t count = rdb_element_count(item), left = count - cursor->position;
    if (!cursor->has_begun) {
        if (visit.first_deadline_ms)
            rdb_put_fixed(writer->out, (uint64_t)visit.first_deadline_ms, sizeof(int64_t));
        rdb_put_length(writer->out, count);
        cursor->has_begun = true;
    }
    if (type == TYPE_LIST)
        list_visit(object, cursor->position, left, LIST_TAIL, put_element, &visit);
    else if (type == TYPE_ZSET)
        zset_visit(object, cursor->position, left, ZSET_UPWARDS, put_scored_member, &visit);
    else
        return scan_some(item, cursor, &visit);
    return (cursor->position += visit.count) == count;
}

void rdb_put_value(const struct rdb_writer *writer, const struct item *item)
{
    if (item_type(item) == TYPE_STRING)
        rdb_put_string(writer, item_string(item));
    else
        rdb_put_elements(writer, item, &(struct rdb_cursor){0}, SIZE_MAX);
}
