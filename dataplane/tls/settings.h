/* The values of the tls-* settings. An empty text stands for none, or for OpenSSL's default. */
#pragma once

#include "core/base/base.h"

enum tls_text {
    TLS_CERT_FILE,
    TLS_KEY_FILE,
    TLS_KEY_PASSWORD,
    TLS_CLIENT_CERT_FILE,
    TLS_CLIENT_KEY_FILE,
    TLS_CLIENT_KEY_PASSWORD,
    TLS_CA_FILE,
    TLS_CA_FOLDER,
    TLS_DH_FILE,
    TLS_PROTOCOLS,
    TLS_CIPHERS,
    TLS_CIPHERSUITES,
    TLS_PEER_NAME,
    TLS_TEXT_COUNT
};

enum tls_client_check { TLS_CLIENTS_UNCHECKED, TLS_CLIENTS_REQUIRED, TLS_CLIENTS_OPTIONAL };

struct tls_settings {
    char *texts[TLS_TEXT_COUNT];
    int64_t client_check, replicates, prefers_own_ciphers;
    int64_t caches_sessions, sessions_max, session_life_s;
};

/* The name of the setting that holds that text. */
const char *tls_setting_name(enum tls_text text);
