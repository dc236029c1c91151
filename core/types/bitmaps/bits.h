/* Treats strings as arrays of bits. Bit 0 is the most significant bit of the first byte. */
#pragma once

#include "core/engine/command/call.h"

/* These read and write a field of 1 to 64 bits. Bits past the end of the string read as zero, and
 * must not be written. */
uint64_t bits_read(struct bytes string, uint64_t offset, unsigned width);
void bits_write(char *data, uint64_t offset, unsigned width, uint64_t value);

/* Counts the set bits from `first` up to, but excluding, `end`. The range must lie within the
 * string. */
uint64_t bits_count(struct bytes string, uint64_t first, uint64_t end);
/* Returns the position of the first bit from `first` up to `end` that equals `bit`, or `end` if
 * there is none. */
uint64_t bits_find(struct bytes string, uint64_t first, uint64_t end, bool bit);

/* Parses a bit offset. If `width` is not 0, "#n" means n times the width. Returns false if it has
 * replied with an error. */
MUST_CHECK bool call_bit_offset(struct call *call, size_t argument, unsigned width,
                                uint64_t *offset);
