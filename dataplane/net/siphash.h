/* SipHash-2-4 of two words: the secret function behind sequence numbers, cookies and ports. */
#pragma once

#include "core/base/base.h"

uint64_t siphash_pair(const uint64_t key[static 2], uint64_t first, uint64_t second);
