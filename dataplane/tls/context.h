/* OpenSSL's contexts. A connection keeps the one that it began with alive. */
#pragma once

#include <openssl/ssl.h>

#include "core/base/buffer.h"
#include "dataplane/tls/settings.h"

/* Either is NULL where the settings do not call for it. */
struct tls_contexts {
    SSL_CTX *server, *client;
    char *peer_names;     /* tls-expected-peer-name, or NULL */
    int64_t expires_at_s; /* the first of our own certificates to do so, in Unix time */
};

/* Reads the files. After a failure, `contexts` must still be freed. */
MUST_CHECK bool tls_contexts_make(struct tls_contexts *contexts,
                                  const struct tls_settings *settings, bool serves,
                                  struct buffer *error);
/* Puts them in force, and leaves in their place those that were. */
void tls_contexts_exchange(struct tls_contexts *contexts);
void tls_contexts_free(struct tls_contexts *contexts);

/* From any thread: a session under the settings in force, or NULL. It is outgoing if there are
 * `*peer_names`, which those of the settings then replace. */
SSL *tls_context_new_session(char **peer_names);
