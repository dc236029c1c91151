/* The row for strings in the table of value types. It describes only the blob that holds a long
 * string, because the keyspace and the RDB code handle strings without an indirect call. */
#include "core/base/memory.h"
#include "core/store/heap/blocks.h"
#include "core/store/keyspace/value_type.h"

static bool release_blob(void *object, size_t budget)
{
    (void)budget;
    blob_release_for_key(object);
    return true;
}

static void *copy_or_share_blob(void *object)
{
    if (blocks_may_move(object))
        return blob_copy(blob_bytes(object));
    blob_hold_for_key(object);
    return object;
}

static const char *blob_encoding(const void *object)
{
    (void)object;
    return "raw";
}

const struct value_type string_value_type = {
    .name = "string",
    .event_class = EVENT_STRING,
    .memory = memory_size,
    .encoding = blob_encoding,
    .copy = copy_or_share_blob,
    .free_step = release_blob,
};
