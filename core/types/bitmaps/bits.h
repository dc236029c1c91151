/* Strings as arrays of bits. Bit 0 is the highest of the first byte. */
#pragma once

#include "core/engine/command/call.h"

/* A width is 1 to 64. Bits past the end read as zeros; those that are written must exist. */
uint64_t bits_read(struct bytes string, uint64_t offset, unsigned width);
void bits_write(char *data, uint64_t offset, unsigned width, uint64_t value);

/* Of the bits from `first` up to `end`, which exist. */
uint64_t bits_count(struct bytes string, uint64_t first, uint64_t end);
/* The first of them that equals `bit`, or else `end`. */
uint64_t bits_find(struct bytes string, uint64_t first, uint64_t end, bool bit);

/* Reads an offset; with a width, "#n" is n times that. False if it has replied with an error. */
MUST_CHECK bool call_bit_offset(struct call *call, size_t argument, unsigned width,
                                uint64_t *offset);
