/* The row for hashes in the table of value types. */
#include "core/store/keyspace/value_type.h"
#include "core/types/hashes/access.h"

static int64_t first_deadline_ms(const void *hash)
{
    return hash_first_deadline_ms(hash);
}

static bool is_all_expired(const void *hash, int64_t now_ms)
{
    return hash_is_all_expired(hash, now_ms);
}

VALUE_TYPE(hash, "hash", EVENT_HASH, NULL,
           EXPIRING_PARTS(first_deadline_ms, is_all_expired, hash_key_expire_fields))
