/* The server side of `mayflyctl keys biggest`. Each core keeps its `limit` largest keys. Keys are
 * scanned in hash order, so few of them displace an earlier one. */
#include <stdlib.h>

#include "control/admin/key_choice.h"
#include "core/base/memory.h"
#include "core/runtime/core.h"
#include "core/services/keys/object.h"
#include "core/store/keyspace/value_type.h"

struct big_key {
    size_t bytes;   /* 0 for an unused slot */
    int64_t ttl_ms; /* negative if the key has no TTL */
    unsigned db;
    enum item_type type;
    struct kept_name name;
};

struct biggest {
    struct job job;
    struct key_scan key_scan;
    struct key_choice choice;
    struct big_key *keys;       /* `limit` slots per core */
    size_t smallest[CORES_MAX]; /* the index of each core's smallest key */
};

static void consider_key(struct key *key, void *context)
{
    struct biggest *biggest = context;
    size_t limit = (size_t)biggest->choice.limit, bytes = object_memory_usage(key->item);
    size_t smallest = biggest->smallest[core_index()];
    struct big_key *keys = biggest->keys + core_index() * limit;
    if (bytes <= keys[smallest].bytes || !key_is_chosen(&biggest->choice, key->db, key->name))
        return;
    int64_t deadline_ms = item_deadline_ms(key->item);
    keys[smallest] = (struct big_key){.bytes = bytes,
                                      .ttl_ms = deadline_ms ? deadline_ms - this_core.unix_ms : -1,
                                      .db = key->db,
                                      .type = item_type(key->item)};
    kept_name_set(&keys[smallest].name, key->name);
    for (size_t i = 0; i < limit; i++)
        smallest = keys[i].bytes < keys[smallest].bytes ? i : smallest;
    biggest->smallest[core_index()] = smallest;
}

static int largest_first(const void *first, const void *second)
{
    const struct big_key *a = first, *b = second;
    return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

static json_t *report(struct job *job, struct buffer *error)
{
    (void)error;
    struct biggest *biggest = (struct biggest *)job;
    size_t limit = (size_t)biggest->choice.limit;
    qsort(biggest->keys, core_count * limit, sizeof *biggest->keys, largest_first);
    json_t *rows = json_array();
    for (const struct big_key *key = biggest->keys; key < biggest->keys + limit && key->bytes;
         key++)
        json_array_append_new(
            rows, json_pack("{s:I, s:s, s:i, s:o?, s:o}", "memory_bytes", (json_int_t)key->bytes,
                            "type", type_name(key->type), "db", (int)key->db, "ttl_s",
                            key->ttl_ms < 0 ? NULL : json_integer(key->ttl_ms / 1000), "key",
                            kept_name_value(&key->name)));
    return rows;
}

static void release(struct job *job)
{
    struct biggest *biggest = (struct biggest *)job;
    buffer_free(&biggest->choice.pattern);
    memory_free(MEMORY_BUFFERS, biggest->keys);
}

static json_t *handle_biggest(const json_t *request, struct buffer *error)
{
    static const struct job_kind kind = {
        .size = sizeof(struct biggest), .poll = report, .release = release};
    struct biggest *biggest = job_new(&kind);
    if (!biggest || !key_choice_read(&biggest->choice, request, error))
        return NULL;
    biggest->keys = memory_zalloc(MEMORY_BUFFERS, core_count * (size_t)biggest->choice.limit *
                                                      sizeof *biggest->keys);
    return biggest->keys ? job_start_key_scan(&biggest->job, &biggest->key_scan, consider_key)
                         : NULL;
}

static const struct admin_request requests[] = {{.name = "keys biggest", .handle = handle_biggest}};
REGISTER_ADMIN_REQUESTS(requests)
