/* Reading the files that the settings name. These wait for the disk, so no core calls them. Each
 * failure names the setting, the file and the cause. */
#pragma once

#include <openssl/x509.h>

#include "core/base/buffer.h"
#include "dataplane/tls/settings.h"

struct pem_source {
    enum tls_text setting;
    const char *path;
    struct buffer *error;
};

/* Returns false. A NULL `cause` stands for the first in this thread's queue of OpenSSL's errors. */
bool pem_refuse(struct pem_source source, const char *cause);

/* One or more, in the file's order. */
STACK_OF(X509) * pem_read_certificates(struct pem_source source);
EVP_PKEY *pem_read_key(struct pem_source source, const char *password);
EVP_PKEY *pem_read_parameters(struct pem_source source);

MUST_CHECK bool pem_trust_file(struct pem_source source, X509_STORE *store);
/* Reads at once the files that OpenSSL would look for there during handshakes. */
MUST_CHECK bool pem_trust_folder(struct pem_source source, X509_STORE *store);
