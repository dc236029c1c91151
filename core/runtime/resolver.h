/* Turns a host's name into an IPv4 address. The system's resolver blocks, so it is asked on a
 * thread of its own, and the core looks for the answer now and then. */
#pragma once

#include "core/base/bytes.h"

enum { HOST_NAME_BYTES_MAX = 255, RESOLVER_POLL_NS = 1000000 };

struct lookup;

/* Whether it could be a name or an address, and can be shown in INFO and written to a file. */
bool resolver_accepts(struct bytes name);
/* NULL if memory has run out. An address in digits is answered at once. */
MUST_CHECK struct lookup *resolver_begin(struct bytes name);
/* False while it goes on. Then `failure` is a static text, or else NULL and `address` is set. */
bool resolver_has_answer(const struct lookup *lookup, uint32_t *address, const char **failure);
const char *resolver_name(const struct lookup *lookup);
/* At any stage. Takes NULL, too. */
void resolver_end(struct lookup *lookup);
