#include "dataplane/tls/session.h"

#include <openssl/err.h>

#include "dataplane/tls/context.h"
#include "dataplane/tls/peer.h"

static BIO_METHOD *method;

static int read_input(BIO *bio, char *out, size_t room, size_t *length)
{
    struct tls_session *session = BIO_get_data(bio);
    struct bytes *input = &session->input;
    BIO_clear_retry_flags(bio);
    *length = MIN(room, input->length);
    session->is_starved = !*length;
    if (session->is_starved) {
        BIO_set_retry_read(bio);
        return false;
    }
    memcpy(out, input->data, *length);
    *input = (struct bytes){input->data + *length, input->length - *length};
    return true;
}

static int write_output(BIO *bio, const char *data, size_t length, size_t *written)
{
    struct tls_session *session = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    *written = length;
    if (!session->output)
        return session->transport->ops->write(session->transport, (struct bytes){data, length});
    buffer_append(session->output, (struct bytes){data, length});
    return !session->output->failed;
}

static long control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

bool tls_sessions_prepare(void)
{
    if (method)
        return true;
    method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "stream");
    if (method) {
        BIO_meth_set_read_ex(method, read_input);
        BIO_meth_set_write_ex(method, write_output);
        BIO_meth_set_ctrl(method, control);
    }
    return method;
}

static bool open_session(struct tls_session *session)
{
    BIO *bio = BIO_new(method);
    if (!bio || !(session->ssl = tls_context_new_session(&session->peer_names))) {
        BIO_free(bio);
        return false;
    }
    BIO_set_data(bio, session);
    BIO_set_init(bio, true);
    SSL_set_bio(session->ssl, bio, bio);
    return !tls_session_is_outgoing(session) || tls_peer_announce_name(session);
}

static enum tls_outcome take_step(struct tls_session *session)
{
    if (!session->ssl && !open_session(session))
        return TLS_LACKS_MEMORY;
    int state;
    do
        state = SSL_get_error(session->ssl, SSL_do_handshake(session->ssl));
    while (state == SSL_ERROR_WANT_READ && session->input.length);
    long verdict = SSL_get_verify_result(session->ssl);
    int reason = ERR_GET_REASON(ERR_peek_error());
    if (session->output->failed)
        return TLS_LACKS_MEMORY;
    if (state == SSL_ERROR_NONE || state == SSL_ERROR_WANT_READ)
        return state == SSL_ERROR_NONE ? TLS_IS_ESTABLISHED : TLS_NEEDS_INPUT;
    if (reason == ERR_R_MALLOC_FAILURE || verdict == X509_V_ERR_OUT_OF_MEM)
        return TLS_LACKS_MEMORY;
    if (verdict != X509_V_OK)
        return TLS_PEER_IS_NOT_TRUSTED;
    return reason == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE ? TLS_PEER_HAS_NO_CERTIFICATE
                                                             : TLS_HAS_FAILED;
}

enum tls_outcome tls_session_handshake(struct tls_session *session, const char **failure)
{
    enum tls_outcome outcome = take_step(session);
    if (outcome > TLS_IS_ESTABLISHED)
        *failure = tls_session_take_failure(session);
    ERR_clear_error();
    return outcome;
}

void tls_session_free(struct tls_session *session)
{
    SSL_free(session->ssl);
    OPENSSL_free(session->peer_names);
}

const char *tls_session_take_failure(const struct tls_session *session)
{
    long verdict = session->ssl ? SSL_get_verify_result(session->ssl) : X509_V_OK;
    const char *cause = verdict != X509_V_OK ? X509_verify_cert_error_string(verdict)
                                             : ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    if (verdict == X509_V_ERR_HOSTNAME_MISMATCH)
        return "its certificate is for another host; see tls-expected-peer-name";
    return cause ? cause : "TLS has failed, or has no memory";
}
