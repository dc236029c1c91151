#include "dataplane/tls/settings.h"

#include <openssl/err.h>

#include "core/base/memory.h"
#include "core/runtime/host.h"
#include "core/runtime/settings/staged.h"
#include "dataplane/tls/context.h"
#include "dataplane/tls/handshake_threads.h"
#include "dataplane/tls/session.h"
#include "dataplane/tls/tls.h"

static int64_t port;
static struct tls_settings values;
static const char *const client_checks[] = {"no", "yes", "optional", NULL};

static const struct setting fixed[] = {
    {.name = "tls-port",
     .type = SETTING_INTEGER,
     .flags = SETTING_AT_START | SETTING_PROTECTED,
     .number = &port,
     .initial = "0",
     .max = UINT16_MAX,
     .help = "The port for TLS, on the same addresses as `port`; 0 for none."},
};
REGISTER_SETTINGS(fixed)

#define TEXT(index, setting_name, setting_flags, help_text)                                        \
    [index] = {.name = (setting_name),                                                             \
               .type = SETTING_TEXT,                                                               \
               .flags = (setting_flags),                                                           \
               .text = &values.texts[index],                                                       \
               .initial = "",                                                                      \
               .help = (help_text)}

static const struct setting staged[] = {
    TEXT(TLS_CERT_FILE, "tls-cert-file", 0,
         "A PEM file with this server's certificate, and then any intermediate ones."),
    TEXT(TLS_KEY_FILE, "tls-key-file", 0, "A PEM file with the private key for tls-cert-file."),
    TEXT(TLS_KEY_PASSWORD, "tls-key-file-pass", SETTING_SECRET,
         "The password of tls-key-file, if it is encrypted."),
    TEXT(TLS_CLIENT_CERT_FILE, "tls-client-cert-file", 0,
         "The certificate for outgoing connections, if it is not that of tls-cert-file."),
    TEXT(TLS_CLIENT_KEY_FILE, "tls-client-key-file", 0,
         "The private key for tls-client-cert-file."),
    TEXT(TLS_CLIENT_KEY_PASSWORD, "tls-client-key-file-pass", SETTING_SECRET,
         "The password of tls-client-key-file, if it is encrypted."),
    TEXT(TLS_CA_FILE, "tls-ca-cert-file", 0,
         "A PEM file with the CA certificates that verify clients and the primary."),
    TEXT(TLS_CA_FOLDER, "tls-ca-cert-dir", 0,
         "A directory of CA certificates, prepared by `openssl rehash`."),
    TEXT(TLS_DH_FILE, "tls-dh-params-file", 0,
         "A PEM file with the parameters for TLS 1.2's DHE ciphers, in place of built-in ones."),
    TEXT(TLS_PROTOCOLS, "tls-protocols", SETTING_WORDS,
         "The TLS versions allowed: TLSv1.2, TLSv1.3 or, if empty, both. Older versions in the "
         "list are ignored."),
    TEXT(TLS_CIPHERS, "tls-ciphers", 0, "The ciphers for TLS 1.2, in OpenSSL's syntax."),
    TEXT(TLS_CIPHERSUITES, "tls-ciphersuites", 0, "The ciphers for TLS 1.3, joined by colons."),
    TEXT(TLS_PEER_NAME, "tls-expected-peer-name", SETTING_WORDS,
         "Names or addresses, one of which the peer of an outgoing connection must have in its "
         "certificate; * for any. If it is empty, the host as replicaof or MIGRATE gives it."),
    {.name = "tls-auth-clients",
     .type = SETTING_CHOICE,
     .number = &values.client_check,
     .choices = client_checks,
     .initial = "yes",
     .help = "Whether a client needs a certificate. If that is optional, one that it shows must "
             "still be valid."},
    {.name = "tls-replication",
     .type = SETTING_BOOLEAN,
     .number = &values.replicates,
     .initial = "no",
     .help = "Whether outgoing connections, to the primary and for MIGRATE, use TLS."},
    {.name = "tls-prefer-server-ciphers",
     .type = SETTING_BOOLEAN,
     .number = &values.prefers_own_ciphers,
     .initial = "no",
     .help = "Whether the server's order of ciphers counts, not the client's."},
    {.name = "tls-session-caching",
     .type = SETTING_BOOLEAN,
     .number = &values.caches_sessions,
     .initial = "yes",
     .help = "Whether a client may resume a session, by its id or its ticket."},
    {.name = "tls-session-cache-size",
     .type = SETTING_INTEGER,
     .number = &values.sessions_max,
     .initial = "20480",
     .max = INT32_MAX,
     .help = "Maximum number of TLS sessions cached by id; 0 for no limit."},
    {.name = "tls-session-cache-timeout",
     .type = SETTING_INTEGER,
     .number = &values.session_life_s,
     .initial = "300",
     .max = INT32_MAX,
     .help = "Seconds for which a session can be resumed."},
};
REGISTER_SETTINGS(staged)

uint16_t tls_port(void)
{
    return (uint16_t)port;
}

const char *tls_setting_name(enum tls_text text)
{
    return staged[text].name;
}

struct staged_config {
    struct tls_settings values;
    struct tls_contexts contexts;
};

static void release(void *copy)
{
    struct staged_config *staged_config = copy;
    for (enum tls_text i = 0; i < TLS_TEXT_COUNT; i++)
        if (staged_config->values.texts[i])
            OPENSSL_clear_free(staged_config->values.texts[i],
                               strlen(staged_config->values.texts[i]));
    tls_contexts_free(&staged_config->contexts);
    memory_free(MEMORY_BUFFERS, staged_config);
}

static void *copy_values(void)
{
    struct staged_config *staged_config = memory_alloc(MEMORY_BUFFERS, sizeof *staged_config);
    if (!staged_config)
        return NULL;
    *staged_config = (struct staged_config){.values = values};
    bool copied = true;
    for (enum tls_text i = 0; i < TLS_TEXT_COUNT; i++)
        copied &= (staged_config->values.texts[i] = OPENSSL_strdup(values.texts[i])) != NULL;
    if (copied)
        return staged_config;
    release(staged_config);
    return NULL;
}

/* As in Redis, the files are not read while TLS is off. */
static bool load(void *copy, struct buffer *error)
{
    struct staged_config *staged_config = copy;
    if (!port && !staged_config->values.replicates)
        return true;
    bool loaded = tls_sessions_prepare();
    if (!loaded)
        buffer_printf(error, "out of memory");
    loaded =
        loaded &&
        tls_contexts_make(&staged_config->contexts, &staged_config->values, port != 0, error) &&
        tls_handshake_threads_start(error);
    ERR_clear_error();
    return loaded;
}

static void commit(void *copy)
{
    struct staged_config *staged_config = copy;
    tls_contexts_exchange(&staged_config->contexts);
    STORE_RELEASE(host_connects_with_tls, staged_config->values.replicates != 0);
}

AT_LOAD(register_group)
{
    static const struct staged_group group = {.settings = staged,
                                              .count = ARRAY_COUNT(staged),
                                              .copy = copy_values,
                                              .load = load,
                                              .commit = commit,
                                              .release = release};
    staged_register(&group);
}
