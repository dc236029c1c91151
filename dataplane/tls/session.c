#include "dataplane/tls/session.h"

#include <openssl/err.h>
#include <pthread.h>

#include "dataplane/tls/context.h"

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

static void make_method(void)
{
    method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "stream");
    if (method) {
        BIO_meth_set_read_ex(method, read_input);
        BIO_meth_set_write_ex(method, write_output);
        BIO_meth_set_ctrl(method, control);
    }
}

bool tls_session_open(struct tls_session *session, bool is_outgoing)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_method);
    BIO *bio = method ? BIO_new(method) : NULL;
    if (!bio || !(session->ssl = tls_context_new_session(is_outgoing))) {
        BIO_free(bio);
        return false;
    }
    BIO_set_data(bio, session);
    BIO_set_init(bio, true);
    SSL_set_bio(session->ssl, bio, bio);
    return true;
}

const char *tls_session_take_failure(const struct tls_session *session)
{
    long verdict = session->ssl ? SSL_get_verify_result(session->ssl) : X509_V_OK;
    const char *cause = verdict != X509_V_OK ? X509_verify_cert_error_string(verdict)
                                             : ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return cause ? cause : "TLS has failed, or has no memory";
}
