/* SipHash-2-4 of two words: the keyed hash for initial sequence numbers, SYN cookies and source
 * ports. */
#pragma once

#include "core/base/base.h"

uint64_t siphash_pair(const uint64_t key[static 2], uint64_t first, uint64_t second);
