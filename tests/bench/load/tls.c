#include "tests/bench/load/tls.h"

#include "tests/bench/load/client.h"
#include "tests/bench/load/fill.h"
#include "tests/bench/load/probe.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { READ_AHEAD_BYTES = 65536, REPLY_BYTES = 64, SIGNED_ANSWER_BYTES_MIN = 512 };

static SSL_CTX *context;

static void make_context(void)
{
    (void)signal(SIGPIPE, SIG_IGN);
    context = SSL_CTX_new(TLS_client_method());
    if (!context || !SSL_CTX_set1_groups_list(context, "X25519"))
        fail("cannot set up TLS");
    SSL_CTX_clear_mode(context, SSL_MODE_AUTO_RETRY);
    SSL_CTX_set_read_ahead(context, true);
    SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD_BYTES);
}

static SSL *new_session(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_context);
    SSL *tls = SSL_new(context);
    if (!tls)
        fail("out of memory");
    return tls;
}

SSL *tls_open(int socket)
{
    SSL *tls = new_session();
    if (!SSL_set_fd(tls, socket) || SSL_connect(tls) != 1)
        fail("the TLS handshake failed");
    return tls;
}

size_t tls_read(SSL *tls, char *out, size_t room)
{
    size_t count = 0;
    errno = 0;
    if (!SSL_read_ex(tls, out, room, &count) &&
        (SSL_get_error(tls, 0) != SSL_ERROR_WANT_READ || errno == EAGAIN))
        fail("the server closed the connection or stopped answering");
    return count;
}

/* A thread for each connection does one thing over and over, until it is told to stop. */
static struct {
    void (*once)(void);
    pthread_t *threads;
    int64_t count, start_ns;
    double start_cpu_ns;
    bool stops;
} workers;

static void *repeat(void *unused)
{
    while (!LOAD_RELAXED(workers.stops)) {
        workers.once();
        __atomic_fetch_add(&workers.count, 1, __ATOMIC_RELAXED);
    }
    return unused;
}

static void start_workers(void (*once)(void))
{
    workers.once = once;
    workers.threads = allocate((size_t)options.connections * sizeof *workers.threads);
    workers.start_cpu_ns = server_cpu_ns();
    workers.start_ns = now_ns();
    for (int64_t i = 0; i < options.connections; i++)
        if (pthread_create(&workers.threads[i], NULL, repeat, NULL))
            fail("cannot start a thread");
}

static void stop_workers(void)
{
    STORE_RELAXED(workers.stops, true);
    for (int64_t i = 0; i < options.connections; i++)
        pthread_join(workers.threads[i], NULL);
    free(workers.threads);
    printf("handshakes_per_s=%.0f server_cpu_us_per_handshake=%.0f",
           (double)workers.count * 1e9 / (double)(now_ns() - workers.start_ns),
           (server_cpu_ns() - workers.start_cpu_ns) / 1e3 / (double)workers.count);
}

/* A reset leaves no port in TIME-WAIT. */
static void hang_up(int socket)
{
    setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){true}, sizeof(struct linger));
    close(socket);
}

static void ping_anew(void)
{
    int socket = client_dial();
    SSL *tls = tls_open(socket);
    char reply[REPLY_BYTES] = "";
    if (SSL_write(tls, "PING\r\n", (int)strlen("PING\r\n")) <= 0)
        fail("cannot send");
    while (!tls_read(tls, reply, sizeof reply - 1))
        continue;
    if (strcmp(reply, "+PONG\r\n") != 0)
        fail("a wrong reply: %s", reply);
    SSL_shutdown(tls);
    SSL_free(tls);
    hang_up(socket);
}

void run_handshakes(void)
{
    start_workers(ping_anew);
    sleep_ns(options.seconds * SECOND_NS);
    stop_workers();
}

static char *hello;
static size_t hello_size;

/* The same ClientHello costs the server a key exchange and a signature each time, and us nothing.
 */
static void say_hello(void)
{
    int socket = client_dial();
    char answer[SIGNED_ANSWER_BYTES_MIN];
    if (send(socket, hello, hello_size, 0) < 0 ||
        recv(socket, answer, sizeof answer, MSG_WAITALL) != sizeof answer ||
        answer[0] != SSL3_RT_HANDSHAKE)
        fail("the server did not answer a ClientHello");
    hang_up(socket);
}

void run_flood(void)
{
    SSL *tls = new_session();
    SSL_set_bio(tls, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_connect(tls);
    hello_size = (size_t)BIO_get_mem_data(SSL_get_wbio(tls), &hello);
    fill(0, options.live_keys, expiry_of("EX", 0));
    int64_t span_ns = options.seconds * SECOND_NS;
    probe_latency(&(struct phase){"calm", span_ns, span_ns});
    start_workers(say_hello);
    probe_latency(&(struct phase){"flood", span_ns, span_ns});
    stop_workers();
    SSL_free(tls);
}
