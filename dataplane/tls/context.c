#include "dataplane/tls/context.h"

#include <openssl/err.h>
#include <pthread.h>

#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/runtime/module.h"
#include "core/runtime/stats/metric.h"
#include "dataplane/tls/peer.h"
#include "dataplane/tls/pem.h"

/* The key exchange groups that cost little. As in OpenSSL's own default, the post-quantum hybrid
 * comes first ("/") if a provider has it ("?"), and a client sends two key shares ("*"). */
#if OPENSSL_VERSION_PREREQ(3, 5)
#define QUICK_GROUPS "?*X25519MLKEM768/*X25519:P-256"
#else
#define QUICK_GROUPS "X25519:P-256"
#endif

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tls_contexts in_force;

static int64_t read_expiry(void)
{
    pthread_mutex_lock(&lock);
    int64_t expires_at_s = in_force.expires_at_s;
    pthread_mutex_unlock(&lock);
    return expires_at_s;
}

METRIC(tls_certificate_expires_at, "tls", METRIC_GAUGE,
       "The Unix time at which the first of this server's certificates expires; 0 without any.",
       .read = read_expiry)

/* OpenSSL's memory counts with the other buffers of connections. */

static void *allocate(size_t size, const char *file, int line)
{
    (void)file, (void)line;
    return size ? memory_alloc(MEMORY_CLIENTS, size) : NULL;
}

static void release(void *block, const char *file, int line)
{
    (void)file, (void)line;
    memory_free(MEMORY_CLIENTS, block);
}

static void *reallocate(void *block, size_t size, const char *file, int line)
{
    if (size)
        return memory_realloc(MEMORY_CLIENTS, block, size);
    release(block, file, line);
    return NULL;
}

AT_LOAD(count_memory)
{
    CRYPTO_set_mem_functions(allocate, reallocate, release);
}

struct builder {
    const struct tls_settings *settings;
    struct tls_contexts *contexts;
    X509_STORE *authorities;
    struct buffer *error;
};

static bool is_set(const struct builder *builder, enum tls_text text)
{
    return builder->settings->texts[text][0];
}

static struct pem_source source_of(const struct builder *builder, enum tls_text text)
{
    return (struct pem_source){
        .setting = text, .path = builder->settings->texts[text], .error = builder->error};
}

static bool refuse(const struct builder *builder, const char *cause)
{
    buffer_printf(builder->error, "%s", cause);
    return false;
}

static bool choose_protocols(const struct builder *builder, SSL_CTX *context)
{
    struct pem_source source = source_of(builder, TLS_PROTOCOLS);
    bool obsolete = false, older = false, newer = false;
    for (const char *at = source.path; *(at += strspn(at, " ")); at += strcspn(at, " ")) {
        struct bytes word = {at, strcspn(at, " ")};
        if (bytes_is(word, "tlsv1.2"))
            older = true;
        else if (bytes_is(word, "tlsv1.3"))
            newer = true;
        else if (bytes_is(word, "tlsv1") || bytes_is(word, "tlsv1.1"))
            obsolete = true;
        else
            return pem_refuse(source, "only TLSv1.2 and TLSv1.3 are offered");
    }
    if (obsolete && !older && !newer)
        return pem_refuse(source, "only TLSv1.2 and TLSv1.3 are offered");
    SSL_CTX_set_min_proto_version(context, newer && !older ? TLS1_3_VERSION : TLS1_2_VERSION);
    SSL_CTX_set_max_proto_version(context, older && !newer ? TLS1_2_VERSION : TLS1_3_VERSION);
    return true;
}

static bool choose_ciphers(const struct builder *builder, SSL_CTX *context, enum tls_text text,
                           int (*choose)(SSL_CTX *context, const char *names))
{
    return !is_set(builder, text) || choose(context, builder->settings->texts[text]) ||
           pem_refuse(source_of(builder, text), "it names no cipher that OpenSSL offers");
}

/* Whatever the setting says, no cipher leaves out encryption or authentication. */
static int set_sound_ciphers(SSL_CTX *context, const char *names)
{
    struct buffer list = {0};
    buffer_printf(&list, "%s:!eNULL:!aNULL", names);
    int chosen = !list.failed && SSL_CTX_set_cipher_list(context, buffer_string(&list));
    buffer_free(&list);
    return chosen;
}

/* Without AUTO_RETRY, a read returns after each record without data, so those can be counted. */
static bool make_common(const struct builder *builder, SSL_CTX **made, const SSL_METHOD *method)
{
    SSL_CTX *context = *made = SSL_CTX_new(method);
    if (!context)
        return refuse(builder, "OpenSSL cannot make a context");
    SSL_CTX_set_options(context, SSL_OP_NO_COMPRESSION | SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_clear_mode(context, SSL_MODE_AUTO_RETRY);
    SSL_CTX_set1_cert_store(context, builder->authorities);
    return choose_protocols(builder, context) &&
           choose_ciphers(builder, context, TLS_CIPHERS, set_sound_ciphers) &&
           choose_ciphers(builder, context, TLS_CIPHERSUITES, SSL_CTX_set_ciphersuites);
}

static void note_expiry(const struct builder *builder, struct pem_source source, const X509 *own)
{
    struct tm end;
    if (!ASN1_TIME_to_tm(X509_get0_notAfter(own), &end))
        return;
    int64_t end_s = timegm(&end), *first_s = &builder->contexts->expires_at_s;
    *first_s = *first_s ? MIN(*first_s, end_s) : end_s;
    if (X509_cmp_current_time(X509_get0_notAfter(own)) < 0)
        log_line(LOG_LEVEL_WARNING, "The certificate in %s has expired", source.path);
}

/* A file without intermediate certificates gets them from the authorities: here, and not in each
 * handshake. The root stays out, as a peer has no use for ours. */
static bool use_certificates(const struct builder *builder, SSL_CTX *context, enum tls_text text)
{
    struct pem_source source = source_of(builder, text);
    STACK_OF(X509) *chain = pem_read_certificates(source);
    if (!chain)
        return false;
    X509 *own = sk_X509_shift(chain);
    bool used = (SSL_CTX_use_certificate(context, own) && SSL_CTX_set1_chain(context, chain)) ||
                pem_refuse(source, NULL);
    if (used && sk_X509_num(chain) == 0)
        SSL_CTX_build_cert_chain(context, SSL_BUILD_CHAIN_FLAG_NO_ROOT |
                                              SSL_BUILD_CHAIN_FLAG_IGNORE_ERROR |
                                              SSL_BUILD_CHAIN_FLAG_CLEAR_ERROR);
    if (used)
        note_expiry(builder, source, own);
    X509_free(own);
    sk_X509_pop_free(chain, X509_free);
    return used;
}

static bool use_identity(const struct builder *builder, SSL_CTX *context, bool is_clients)
{
    enum tls_text certificate = is_clients ? TLS_CLIENT_CERT_FILE : TLS_CERT_FILE;
    enum tls_text key_file = is_clients ? TLS_CLIENT_KEY_FILE : TLS_KEY_FILE;
    enum tls_text password = is_clients ? TLS_CLIENT_KEY_PASSWORD : TLS_KEY_PASSWORD;
    if (!is_set(builder, certificate) || !is_set(builder, key_file)) {
        buffer_printf(builder->error, "TLS needs both %s and %s", tls_setting_name(certificate),
                      tls_setting_name(key_file));
        return false;
    }
    if (!use_certificates(builder, context, certificate))
        return false;
    struct pem_source source = source_of(builder, key_file);
    EVP_PKEY *key = pem_read_key(source, builder->settings->texts[password]);
    bool used = key;
    if (used && !X509_check_private_key(SSL_CTX_get0_certificate(context), key)) {
        pem_refuse(source, "it does not belong to the first certificate of ");
        used = pem_refuse(source_of(builder, certificate), "set both at once");
    }
    used = used && (SSL_CTX_use_PrivateKey(context, key) || pem_refuse(source, NULL));
    EVP_PKEY_free(key);
    return used;
}

static bool use_dh_parameters(const struct builder *builder, SSL_CTX *context)
{
    if (!is_set(builder, TLS_DH_FILE))
        return SSL_CTX_set_dh_auto(context, true);
    struct pem_source source = source_of(builder, TLS_DH_FILE);
    EVP_PKEY *parameters = pem_read_parameters(source);
    if (!parameters)
        return false;
    if (SSL_CTX_set0_tmp_dh_pkey(context, parameters))
        return true;
    EVP_PKEY_free(parameters);
    return pem_refuse(source, NULL);
}

static void set_up_sessions(const struct tls_settings *settings, SSL_CTX *context)
{
    static const unsigned char id[] = "mayfly";
    bool resumes = settings->caches_sessions && settings->session_life_s;
    SSL_CTX_set_session_id_context(context, id, sizeof id);
    SSL_CTX_set_session_cache_mode(context, resumes ? SSL_SESS_CACHE_SERVER : SSL_SESS_CACHE_OFF);
    SSL_CTX_sess_set_cache_size(context, settings->sessions_max);
    SSL_CTX_set_timeout(context, settings->session_life_s);
    SSL_CTX_set_num_tickets(context, resumes);
    tls_peer_limit_tickets(context);
    if (!resumes)
        SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
}

/* Whether that extension of the ClientHello, a length and then 16-bit codes, has `code`. */
static bool offers(SSL *session, unsigned extension, size_t length_bytes, unsigned code)
{
    const unsigned char *list;
    size_t size;
    if (!SSL_client_hello_get0_ext(session, extension, &list, &size))
        return false;
    for (size_t at = length_bytes; at + 1 < size; at += 2)
        if ((unsigned)(list[at] << CHAR_BIT | list[at + 1]) == code)
            return true;
    return false;
}

/* OpenSSL takes whichever key share a TLS 1.3 client sends, and one on a large curve costs many
 * times a whole handshake. So a client that also knows a quick curve is asked for that. In TLS 1.2
 * the list would limit the curves of clients' certificates too. */
static int prefer_quick_curves(SSL *session, int *alert, void *unused)
{
    enum { CODE_OF_P256 = 23, CODE_OF_X25519 = 29 };
    (void)unused;
    if (SSL_get_max_proto_version(session) == TLS1_3_VERSION &&
        offers(session, TLSEXT_TYPE_supported_versions, 1, TLS1_3_VERSION) &&
        (offers(session, TLSEXT_TYPE_supported_groups, 2, CODE_OF_X25519) ||
         offers(session, TLSEXT_TYPE_supported_groups, 2, CODE_OF_P256)) &&
        !SSL_set1_groups_list(session, QUICK_GROUPS)) {
        *alert = SSL_AD_INTERNAL_ERROR;
        return SSL_CLIENT_HELLO_ERROR;
    }
    return SSL_CLIENT_HELLO_SUCCESS;
}

static bool make_server(const struct builder *builder)
{
    static const int checks[] = {
        [TLS_CLIENTS_UNCHECKED] = SSL_VERIFY_NONE,
        [TLS_CLIENTS_REQUIRED] = SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT,
        [TLS_CLIENTS_OPTIONAL] = SSL_VERIFY_PEER,
    };
    if (!make_common(builder, &builder->contexts->server, TLS_server_method()))
        return false;
    SSL_CTX *context = builder->contexts->server;
    SSL_CTX_set_verify(context, checks[builder->settings->client_check], NULL);
    if (builder->settings->prefers_own_ciphers)
        SSL_CTX_set_options(context, SSL_OP_CIPHER_SERVER_PREFERENCE);
    SSL_CTX_set_client_hello_cb(context, prefer_quick_curves, NULL);
    set_up_sessions(builder->settings, context);
    return use_identity(builder, context, false) && use_dh_parameters(builder, context);
}

static bool make_client(const struct builder *builder)
{
    if (!make_common(builder, &builder->contexts->client, TLS_client_method()))
        return false;
    SSL_CTX *context = builder->contexts->client;
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    if (!SSL_CTX_set1_groups_list(context, QUICK_GROUPS ":P-384:P-521"))
        return refuse(builder, "OpenSSL lacks the usual curves");
    tls_peer_require_name(context);
    if (is_set(builder, TLS_PEER_NAME) &&
        !(builder->contexts->peer_names = OPENSSL_strdup(builder->settings->texts[TLS_PEER_NAME])))
        return refuse(builder, "out of memory");
    bool has_own = is_set(builder, TLS_CLIENT_CERT_FILE) || is_set(builder, TLS_CLIENT_KEY_FILE);
    return !(has_own || is_set(builder, TLS_CERT_FILE)) || use_identity(builder, context, has_own);
}

static bool read_authorities(const struct builder *builder, bool serves)
{
    bool has_file = is_set(builder, TLS_CA_FILE), has_folder = is_set(builder, TLS_CA_FOLDER);
    if (!has_file && !has_folder && builder->settings->replicates)
        return refuse(builder, "tls-replication needs tls-ca-cert-file or tls-ca-cert-dir, to "
                               "verify the primary");
    if (!has_file && !has_folder && serves && builder->settings->client_check)
        return refuse(builder, "tls-auth-clients needs tls-ca-cert-file or tls-ca-cert-dir; set it "
                               "to no if clients have no certificates");
    bool needs_folder =
        !has_file && (builder->settings->replicates || (serves && builder->settings->client_check));
    return (!has_file || pem_trust_file(source_of(builder, TLS_CA_FILE), builder->authorities)) &&
           (!has_folder || pem_trust_folder(source_of(builder, TLS_CA_FOLDER), builder->authorities,
                                            needs_folder));
}

bool tls_contexts_make(struct tls_contexts *contexts, const struct tls_settings *settings,
                       bool serves, struct buffer *error)
{
    struct builder builder = {.settings = settings,
                              .contexts = contexts,
                              .authorities = X509_STORE_new(),
                              .error = error};
    if (!builder.authorities)
        return refuse(&builder, "out of memory");
    bool made = read_authorities(&builder, serves) && (!serves || make_server(&builder)) &&
                (!settings->replicates || make_client(&builder));
    X509_STORE_free(builder.authorities);
    return made;
}

void tls_contexts_exchange(struct tls_contexts *contexts)
{
    pthread_mutex_lock(&lock);
    struct tls_contexts old = in_force;
    in_force = *contexts;
    pthread_mutex_unlock(&lock);
    *contexts = old;
}

void tls_contexts_free(struct tls_contexts *contexts)
{
    SSL_CTX_free(contexts->server);
    SSL_CTX_free(contexts->client);
    OPENSSL_free(contexts->peer_names);
}

static bool replace_names(char **names, const char *wanted)
{
    char *copy = OPENSSL_strdup(wanted);
    if (copy) {
        OPENSSL_free(*names);
        *names = copy;
    }
    return copy;
}

SSL *tls_context_new_session(char **peer_names)
{
    bool is_outgoing = *peer_names;
    pthread_mutex_lock(&lock);
    SSL_CTX *context = is_outgoing ? in_force.client : in_force.server;
    if (is_outgoing && in_force.peer_names && !replace_names(peer_names, in_force.peer_names))
        context = NULL;
    bool is_held = context && SSL_CTX_up_ref(context);
    pthread_mutex_unlock(&lock);
    if (!is_held)
        return NULL;
    SSL *session = SSL_new(context);
    SSL_CTX_free(context);
    if (session)
        (is_outgoing ? SSL_set_connect_state : SSL_set_accept_state)(session);
    return session;
}

static void stop(void)
{
    struct tls_contexts none = {0};
    tls_contexts_exchange(&none);
    tls_contexts_free(&none);
}
MODULE(tls_contexts, .stop = stop)
