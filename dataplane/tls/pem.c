#include "dataplane/tls/pem.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/log.h"

enum { FILE_BYTES_MAX = 16 * MIB, PATH_SHOWN_MAX = 1024 };

bool pem_refuse(struct pem_source source, const char *cause)
{
    if (!cause)
        cause = ERR_reason_error_string(ERR_peek_error());
    buffer_printf(source.error, "%s \"", tls_setting_name(source.setting));
    buffer_append_escaped(source.error,
                          (struct bytes){source.path, strnlen(source.path, PATH_SHOWN_MAX)});
    buffer_printf(source.error, "\": %s", cause ? cause : "out of memory");
    return false;
}

/* Files that were joined with `cat` have a byte-order mark in the middle, where it would make
 * OpenSSL pass over a certificate without a word. */
static size_t drop_byte_order_marks(char *text, size_t length)
{
    static const char mark[] = "\xef\xbb\xbf";
    size_t kept = 0;
    for (size_t at = 0; at < length;) {
        if (length - at >= strlen(mark) && memcmp(text + at, mark, strlen(mark)) == 0)
            at += strlen(mark);
        else
            text[kept++] = text[at++];
    }
    return kept;
}

/* Reads a PEM file into `out`. Returns NULL or an error message. */
static const char *read_text(int descriptor, BIO *out)
{
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        return strerrordesc_np(errno);
    if (!S_ISREG(status.st_mode))
        return "it is not a regular file";
    if (status.st_size > FILE_BYTES_MAX)
        return "it is larger than 16 MiB";
    size_t size = (size_t)status.st_size;
    char *text = OPENSSL_malloc(size + 1);
    if (!text)
        return "out of memory";
    const char *fault = NULL;
    ssize_t length = read(descriptor, text, size);
    if (length < 0)
        fault = strerrordesc_np(errno);
    else if (length == 0)
        fault = "it is empty";
    else if (memchr(text, '\0', (size_t)length))
        fault = "it is not PEM text; convert DER and PKCS#12 with openssl, and UTF-16 to UTF-8";
    else if (BIO_write(out, text, (int)drop_byte_order_marks(text, (size_t)length)) < 0)
        fault = "out of memory";
    OPENSSL_clear_free(text, size);
    return fault;
}

/* Opens without blocking, so that a FIFO at the path cannot hang the caller. */
static BIO *open_text(struct pem_source source)
{
    BIO *text = BIO_new(BIO_s_mem());
    int descriptor = open(source.path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    const char *fault = text ? read_text(descriptor, text) : "out of memory";
    if (descriptor >= 0)
        close(descriptor);
    ERR_clear_error();
    if (!fault)
        return text;
    BIO_free(text);
    pem_refuse(source, fault);
    return NULL;
}

struct password {
    const char *text;
    bool was_wanted;
};

/* Supplies the key's password. Without this callback, OpenSSL would prompt on the terminal. */
static int give_password(char *out, int room, int is_writing, void *context)
{
    (void)is_writing;
    struct password *password = context;
    size_t length = strlen(password->text);
    password->was_wanted = true;
    if (length == 0 || length > (size_t)room)
        return -1;
    memcpy(out, password->text, length);
    return (int)length;
}

STACK_OF(X509) * pem_read_certificates(struct pem_source source)
{
    BIO *text = open_text(source);
    if (!text)
        return NULL;
    STACK_OF(X509) *all = sk_X509_new_null();
    X509 *next = NULL;
    while (
        all &&
        (next = PEM_read_bio_X509_AUX(text, NULL, give_password, &(struct password){.text = ""})) &&
        sk_X509_push(all, next))
        next = NULL;
    X509_free(next);
    BIO_free(text);
    unsigned long last = ERR_peek_last_error();
    bool is_whole = ERR_GET_LIB(last) == ERR_LIB_PEM && ERR_GET_REASON(last) == PEM_R_NO_START_LINE;
    if (is_whole && sk_X509_num(all) > 0) {
        ERR_clear_error();
        return all;
    }
    if (is_whole) {
        pem_refuse(source, "no line of it is -----BEGIN CERTIFICATE-----");
    } else {
        pem_refuse(source, NULL);
        buffer_printf(source.error, ", in its certificate number %d", sk_X509_num(all) + 1);
    }
    sk_X509_pop_free(all, X509_free);
    return NULL;
}

EVP_PKEY *pem_read_key(struct pem_source source, const char *password)
{
    BIO *text = open_text(source);
    if (!text)
        return NULL;
    struct password offer = {.text = password};
    EVP_PKEY *key = PEM_read_bio_PrivateKey(text, NULL, give_password, &offer);
    BIO_free(text);
    if (!key && !offer.was_wanted)
        pem_refuse(source, "it holds no whole private key in PEM");
    else if (!key)
        pem_refuse(source, password[0] ? "the password does not decrypt it"
                                       : "it is encrypted, and no password is set");
    return key;
}

EVP_PKEY *pem_read_parameters(struct pem_source source)
{
    BIO *text = open_text(source);
    if (!text)
        return NULL;
    EVP_PKEY *parameters = PEM_read_bio_Parameters(text, NULL);
    BIO_free(text);
    if (parameters && (EVP_PKEY_is_a(parameters, "DH") || EVP_PKEY_is_a(parameters, "DHX")))
        return parameters;
    EVP_PKEY_free(parameters);
    pem_refuse(source, "it holds no DH parameters in PEM");
    return NULL;
}

bool pem_trust_file(struct pem_source source, X509_STORE *store)
{
    STACK_OF(X509) *authorities = pem_read_certificates(source);
    bool trusted = authorities;
    for (int i = 0; trusted && i < sk_X509_num(authorities); i++)
        trusted =
            X509_STORE_add_cert(store, sk_X509_value(authorities, i)) || pem_refuse(source, NULL);
    sk_X509_pop_free(authorities, X509_free);
    return trusted;
}

static bool report_empty_folder(struct pem_source source, const char *cause, bool is_needed)
{
    if (is_needed)
        return pem_refuse(source, cause);
    log_line(LOG_LEVEL_WARNING, "%s adds no trusted CA: %s", tls_setting_name(source.setting),
             cause);
    return true;
}

bool pem_trust_folder(struct pem_source source, X509_STORE *store, bool is_needed)
{
#define FOUR_DIGITS "[0-9a-f][0-9a-f][0-9a-f][0-9a-f]"
    DIR *folder = opendir(source.path);
    if (!folder)
        return report_empty_folder(source, strerrordesc_np(errno), is_needed || errno != ENOENT);
    bool trusted = true, has_any = false;
    for (const struct dirent *entry; trusted && (entry = readdir(folder));) {
        if (fnmatch(FOUR_DIGITS FOUR_DIGITS ".+([0-9])", entry->d_name, FNM_EXTMATCH) != 0)
            continue;
        struct buffer path = {0};
        buffer_printf(&path, "%s/%s", source.path, entry->d_name);
        struct pem_source file = {
            .setting = source.setting, .path = buffer_string(&path), .error = source.error};
        trusted = path.failed ? pem_refuse(source, "out of memory") : pem_trust_file(file, store);
        has_any = true;
        buffer_free(&path);
    }
    closedir(folder);
    return has_any ? trusted
                   : report_empty_folder(source,
                                         "no file in it is named by a hash; run `openssl rehash`",
                                         is_needed);
}
