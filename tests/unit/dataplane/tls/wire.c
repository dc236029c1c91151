#include "tests/unit/dataplane/tls/wire.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <sys/mman.h>

#include "core/base/memory.h"
#include "dataplane/tls/handshake_threads.h"
#include "dataplane/tls/tls.h"

static time_t now_s;
static SSL_CTX *context;
static int identity_file;
static struct wire *listening;

/* It takes the place of the C library's. */
time_t time(time_t *out) // NOLINT(readability-inconsistent-declaration-parameter-name)
{
    return out ? (*out = now_s) : now_s;
}

void wire_pass_s(time_t length_s)
{
    now_s += length_s;
}

bool tls_handshake_threads_start(struct buffer *error)
{
    (void)error;
    return true;
}

void tls_handshake_threads_submit(struct tls_step *step)
{
    step->outcome = tls_session_handshake(step->session, &step->failure);
    mail_post(0, &step->done);
}

void tls_handshake_threads_wait(void)
{
}

static void make_identity(void)
{
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
    X509 *certificate = X509_new();
    X509_NAME *name = X509_get_subject_name(certificate);
    X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, (const uint8_t *)CERTIFIED_NAME, -1, -1,
                               0);
    X509_set_issuer_name(certificate, name);
    X509_gmtime_adj(X509_getm_notBefore(certificate), -1);
    X509_gmtime_adj(X509_getm_notAfter(certificate), CERTIFICATE_LIFE_S);
    X509_set_pubkey(certificate, key);
    assert_true(X509_sign(certificate, key, NULL));

    identity_file = memfd_create("identity", 0);
    BIO *file = BIO_new_fd(identity_file, BIO_NOCLOSE);
    assert_true(PEM_write_bio_X509(file, certificate) &&
                PEM_write_bio_PrivateKey(file, key, NULL, NULL, 0, NULL, NULL));
    context = SSL_CTX_new(TLS_method());
    assert_true(SSL_CTX_use_cert_and_key(context, certificate, key, NULL, true));
    BIO_free(file);
    X509_free(certificate);
    EVP_PKEY_free(key);
}

int wire_start(void **state)
{
    now_s = RIG_START_MS / 1000;
    if (!context)
        make_identity();
    rig_start(state);
    rig_set("tls-port", "6379");
    assert_string_equal(ask("CONFIG SET tls-replication yes tls-cert-file /proc/self/fd/%d "
                            "tls-key-file /proc/self/fd/%d tls-ca-cert-file /proc/self/fd/%d",
                            identity_file, identity_file, identity_file),
                        "+OK\r\n");
    return 0;
}

/* The test's end is no part of what is made to fail, here and below. */
static void open_wire(struct wire *wire, bool is_client, int version, SSL_SESSION *session)
{
    uint64_t countdown = memory_fail_at(0);
    *wire = (struct wire){.ssl = SSL_new(context)};
    peer_open(&wire->transport);
    SSL_set_bio(wire->ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_max_proto_version(wire->ssl, version);
    SSL_set_session(wire->ssl, session);
    (is_client ? SSL_set_connect_state : SSL_set_accept_state)(wire->ssl);
    memory_fail_at(countdown);
}

void wire_accept(struct wire *wire, int version, SSL_SESSION *session)
{
    open_wire(wire, true, version, session);
    tls_accept(&wire->transport.stream);
    wire_settle(wire);
}

void wire_listen(struct wire *wire)
{
    open_wire(wire, false, TLS1_3_VERSION, NULL);
    listening = wire;
}

struct stream *wire_connector(struct endpoint peer, const struct stream_handler *handler,
                              void *user)
{
    (void)peer;
    listening->transport.stream.handler = handler;
    listening->transport.stream.user = user;
    return &listening->transport.stream;
}

static void run_core(void)
{
    do {
        tls_receive();
        rig_turn();
        tls_flush();
    } while (tls_has_work() || mail_is_waiting());
}

/* Returns how much it has put in `answer`. */
static size_t run_own_end(struct wire *wire, char *answer, size_t room)
{
    uint64_t countdown = memory_fail_at(0);
    struct buffer *received = &wire->transport.received;
    size_t length;
    BIO_write(SSL_get_rbio(wire->ssl), received->data, (int)received->length);
    received->length = 0;
    while (SSL_read_ex(wire->ssl, answer, room, &length))
        buffer_append(&wire->heard, (struct bytes){answer, length});
    if (!BIO_read_ex(SSL_get_wbio(wire->ssl), answer, room, &length))
        length = 0;
    ERR_clear_error();
    memory_fail_at(countdown);
    return length;
}

void wire_settle(struct wire *wire)
{
    char answer[SSL3_RT_MAX_PLAIN_LENGTH];
    for (size_t length; run_core(), (length = run_own_end(wire, answer, sizeof answer));)
        if (!wire->transport.is_closed)
            peer_send(&wire->transport, (struct bytes){answer, length});
}

void wire_say(struct wire *wire, const char *text)
{
    uint64_t countdown = memory_fail_at(0);
    if (SSL_is_init_finished(wire->ssl))
        SSL_write(wire->ssl, text, (int)strlen(text));
    memory_fail_at(countdown);
    wire_settle(wire);
}

void wire_close(struct wire *wire)
{
    SSL_set_shutdown(wire->ssl, SSL_SENT_SHUTDOWN); /* so that its session can be resumed */
    SSL_free(wire->ssl);
    buffer_free(&wire->heard);
    peer_close(&wire->transport);
    run_core();
}
