/* Redis's patterns: * ? [abc] [^a-c] and backslash. */
#pragma once

#include "core/base/bytes.h"

/* A longer pattern still matches, but can take the product of the two lengths: refuse it. */
enum { GLOB_PATTERN_BYTES_MAX = 4096 };

/* Takes a step for each letter of the text and each 64 of the pattern, and at worst some hundreds
 * more for each letter of the pattern. */
bool glob_match(struct bytes pattern, struct bytes text);
bool glob_match_any_case(struct bytes pattern, struct bytes text);
