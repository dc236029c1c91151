/* Glob matching with Redis's patterns: * ? [abc] [^a-c] and backslash. */
#pragma once

#include "core/base/bytes.h"

/* Callers should refuse longer patterns. They still match correctly, but can take time in
 * proportion to the product of the two lengths. */
enum { GLOB_PATTERN_BYTES_MAX = 4096 };

/* Takes one step per byte of text for each 64 bytes of pattern, plus at worst a few hundred steps
 * for each byte of the pattern. */
bool glob_match(struct bytes pattern, struct bytes text);
bool glob_match_any_case(struct bytes pattern, struct bytes text);
