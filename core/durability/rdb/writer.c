#include "core/durability/rdb/writer.h"

#include <endian.h>
#include <stdio.h>

#include "core/runtime/settings/setting.h"
#include "core/store/keyspace/value_type.h"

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

static inline struct rdb_format format_of(const struct item *item)
{
    if (item_type(item) == TYPE_STRING)
        return (struct rdb_format){.code = RDB_STRING, .version = RDB_VERSION_WRITTEN};
    return value_types[item_type(item)]->rdb->format(item_object(item));
}

unsigned rdb_version_for(const struct item *item)
{
    return format_of(item).version;
}

void rdb_put_type(const struct rdb_writer *writer, const struct item *item)
{
    rdb_put_byte(writer->out, format_of(item).code);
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
    return item_type(item) == TYPE_STRING ? 1
                                          : value_types[item_type(item)]->count(item_object(item));
}

bool rdb_put_elements(const struct rdb_writer *writer, const struct item *item,
                      struct rdb_cursor *cursor, size_t budget)
{
    struct rdb_encoder encoder = {.writer = writer, .cursor = cursor, .budget = budget};
    bool is_complete = value_types[item_type(item)]->rdb->encode(&encoder, item_object(item));
    cursor->has_begun = true;
    return is_complete;
}

void rdb_put_value(const struct rdb_writer *writer, const struct item *item)
{
    if (item_type(item) == TYPE_STRING)
        rdb_put_string(writer, item_string(item));
    else
        rdb_put_elements(writer, item, &(struct rdb_cursor){0}, SIZE_MAX);
}
