/* SYN cookies (RFC 4987 3.6), which store a handshake's state in the initial sequence number.
 *
 * The low 8 bits hold the peer's options. The upper 24 are a keyed hash of those options, the flow
 * and the 64-second period, plus the peer's initial sequence number. That number is added, not
 * hashed, so that a later segment from a genuine peer can be told from a forged one. */
#pragma once

#include "dataplane/tcp/tcp.h"

enum cookie_verdict {
    COOKIE_INVALID,
    COOKIE_VALID,
    COOKIE_REORDERED, /* the peer's first bytes are missing: it will send them again */
};

uint32_t cookie_make(struct tcp *tcp, const struct segment *syn);
/* Checks the cookie in an ACK. If it is valid, sets `syn` to the SYN that it encodes. */
enum cookie_verdict cookie_check(const struct tcp *tcp, const struct segment *ack,
                                 struct segment *syn);
