/* The thread pool that runs TLS handshakes, one step at a time. A step takes from 0.1 ms to many
 * milliseconds, depending on the peer's keys, and cannot be interrupted, so no polling core runs
 * one.
 *
 * The threads run on the CPUs that have no polling core. If there are none, they share the cores'
 * CPUs at a priority that leaves a busy core three quarters of its time. */
#pragma once

#include <urcu/list.h>

#include "core/runtime/mail.h"
#include "dataplane/tls/session.h"

/* From submission until `done` is delivered, a handshake thread owns the step and its session. The
 * core may only set `is_abandoned`, which skips the work if it has not begun. */
struct tls_step {
    struct tls_session *session; /* opened by its first step */
    bool is_abandoned;
    enum tls_outcome outcome;
    const char *failure;
    struct mail done;
    unsigned core;
    struct cds_list_head in_queue;
};

/* Starts the threads unless they are running. They inherit the caller's CPU affinity. */
MUST_CHECK bool tls_handshake_threads_start(struct buffer *error);

/* Submits a step from a polling core. Handshakes in progress go before new ones, so that handshakes
 * still complete during a connection storm. */
void tls_handshake_threads_submit(struct tls_step *step);
/* Returns once every step of the calling core has been mailed back. */
void tls_handshake_threads_wait(void);
