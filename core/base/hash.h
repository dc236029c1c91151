/* The hash of everything that clients name. It is keyed, so that they cannot aim at a bucket. */
#pragma once

#include "core/base/bytes.h"

enum { HASH_SECRET_LENGTH = 192 };

/* Called once, before anything is hashed. */
void hash_set_secret(const uint8_t bytes[static HASH_SECRET_LENGTH]);

uint64_t hash_bytes(struct bytes text);
