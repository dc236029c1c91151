/* Reads the PEM files that the settings name. These functions block on the disk, so no polling core
 * calls them. Each error message names the setting, the file and the cause. */
#pragma once

#include <openssl/x509.h>

#include "core/base/buffer.h"
#include "dataplane/tls/settings.h"

struct pem_source {
    enum tls_text setting;
    const char *path;
    struct buffer *error;
};

/* Appends an error message and returns false. If `cause` is NULL, the first error in this thread's
 * OpenSSL error queue is used. */
bool pem_refuse(struct pem_source source, const char *cause);

/* Reads one or more certificates, in file order. Returns NULL on failure. */
STACK_OF(X509) * pem_read_certificates(struct pem_source source);
EVP_PKEY *pem_read_key(struct pem_source source, const char *password);
EVP_PKEY *pem_read_parameters(struct pem_source source);

MUST_CHECK bool pem_trust_file(struct pem_source source, X509_STORE *store);
/* Loads now all the hashed files that OpenSSL would otherwise read from the folder during
 * handshakes. A folder that is missing or has no such file is an error only if `is_needed`. */
MUST_CHECK bool pem_trust_folder(struct pem_source source, X509_STORE *store, bool is_needed);
