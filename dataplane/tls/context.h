/* The OpenSSL contexts (SSL_CTX) built from the settings. A connection holds a reference to the one
 * that it started with. */
#pragma once

#include <openssl/ssl.h>

#include "core/base/buffer.h"
#include "dataplane/tls/settings.h"

/* `server` or `client` is NULL if the settings do not need it. */
struct tls_contexts {
    SSL_CTX *server, *client;
    char *peer_names;     /* tls-expected-peer-name, or NULL */
    int64_t expires_at_s; /* the earliest expiry of our own certificates, in Unix time */
};

/* Builds the contexts, reading the certificate and key files. The caller must free `contexts` even
 * after a failure. */
MUST_CHECK bool tls_contexts_make(struct tls_contexts *contexts,
                                  const struct tls_settings *settings, bool serves,
                                  struct buffer *error);
/* Makes `contexts` the active ones, and returns the previous ones in their place. */
void tls_contexts_exchange(struct tls_contexts *contexts);
void tls_contexts_free(struct tls_contexts *contexts);

/* Creates a session from the active contexts, on any thread. Returns NULL on failure. The session
 * is outgoing if `*peer_names` is set, and tls-expected-peer-name, if set, then replaces those
 * names. */
SSL *tls_context_new_session(char **peer_names);
