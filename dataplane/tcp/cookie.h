/* SYN cookies (RFC 4987 3.6): a handshake kept in our initial sequence number.
 *
 * The low 8 bits hold the peer's options. The upper 24 are a secret hash of those, the flow and the
 * minute, plus the peer's own initial number. As that is added and not hashed, a later segment of a
 * genuine peer is told from a stranger's. */
#pragma once

#include "dataplane/tcp/tcp.h"

enum cookie_verdict {
    COOKIE_INVALID,
    COOKIE_VALID,
    COOKIE_REORDERED, /* the peer's first bytes are missing: it will send them again */
};

uint32_t cookie_make(struct tcp *tcp, const struct segment *syn);
/* If it is right, `syn` is set to the SYN that it stands for. */
enum cookie_verdict cookie_check(const struct tcp *tcp, const struct segment *ack,
                                 struct segment *syn);
