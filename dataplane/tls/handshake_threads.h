/* The threads that run handshakes, a step at a time. A step takes from a tenth of a millisecond to
 * many, as the peer's keys have it, and cannot be cut short; so no polling core does one.
 *
 * They run on the CPUs that have no core. Where there are none they share the cores' CPUs, at a
 * priority that leaves a busy core three quarters of its time. */
#pragma once

#include <urcu/list.h>

#include "core/runtime/mail.h"
#include "dataplane/tls/session.h"

/* From tls_handshake_threads_submit until `done` is delivered, the step and its session are a
 * handshaker's. The core may then only set `is_abandoned`, which spares the work if it has not
 * begun. */
struct tls_step {
    struct tls_session *session; /* opened by its first step */
    bool is_abandoned;
    enum tls_outcome outcome;
    const char *failure;
    struct mail done;
    unsigned core;
    struct cds_list_head in_queue;
};

/* Does nothing if they run. They take the caller's CPUs. */
MUST_CHECK bool tls_handshake_threads_start(struct buffer *error);

/* On a core. A handshake that has begun goes before new ones, so that a crowd gets through. */
void tls_handshake_threads_submit(struct tls_step *step);
/* Returns once every step of the calling core has been mailed back. */
void tls_handshake_threads_wait(void);
