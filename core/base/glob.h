/* Redis's patterns: * ? [abc] [^a-c] and backslash. */
#pragma once

#include "core/base/bytes.h"

/* Takes at most pattern.length * text.length steps, and no stack. */
bool glob_match(struct bytes pattern, struct bytes text);
bool glob_match_any_case(struct bytes pattern, struct bytes text);
