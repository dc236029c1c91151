/* The limit on how much of a snapshot a full resynchronisation may buffer in memory, on either side
 * of the link: an eighth of the machine's memory, and at most 1 GiB. */
#pragma once

#include "core/base/buffer_chain.h"

bool sync_buffer_is_full(const struct buffer_chain *buffer);
