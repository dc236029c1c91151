/* Storing a whole string, as SET does. */
#pragma once

#include "core/types/strings/options.h"

/* Announces and logs it too. With no lifetime, a key that exists keeps its deadline. False if it
 * has replied with an error. */
MUST_CHECK bool string_store(struct call *call, struct key *key, struct bytes value,
                             const struct lifetime *lifetime);
