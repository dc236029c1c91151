#include "core/base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

static uint8_t secret[HASH_SECRET_LENGTH] CACHE_ALIGNED;

void hash_set_secret(const uint8_t bytes[static HASH_SECRET_LENGTH])
{
    memcpy(secret, bytes, sizeof secret);
}

uint64_t hash_bytes(struct bytes text)
{
    return XXH3_64bits_withSecret(text.data, text.length, secret, sizeof secret);
}
