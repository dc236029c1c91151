/* The hash function for all names that clients choose. It is keyed with a secret, to prevent hash
 * flooding. */
#pragma once

#include "core/base/bytes.h"

enum { HASH_SECRET_LENGTH = 192 };

/* Call this once, before anything is hashed. */
void hash_set_secret(const uint8_t bytes[static HASH_SECRET_LENGTH]);

uint64_t hash_bytes(struct bytes text);
