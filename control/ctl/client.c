#include "control/ctl/client.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "control/admin/protocol.h"
#include "control/ctl/display.h"
#include "core/base/buffer.h"

/* A server that is working on a request reports progress ten times a second. */
enum { PROGRESS_INTERVAL_MS = 100 };

bool client_is_quiet;
int client_timeout_s = CLIENT_TIMEOUT_S;
static const char *socket_path;
static bool is_default_socket, is_suspect;
static pid_t server_pid;
static struct buffer refusal;
static volatile sig_atomic_t is_interrupted;

/* Chooses the default socket in `directory`, if there is one. In a directory such as /tmp any user
 * could create that socket and receive passwords, so its owner is checked. */
static bool find_socket_in(const char *directory)
{
    static char path[PATH_MAX + sizeof "/" ADMIN_SOCKET_DEFAULT];
    struct stat found, parent;
    (void)snprintf(path, sizeof path, "%s/" ADMIN_SOCKET_DEFAULT, directory);
    if (lstat(path, &found) != 0)
        return false;
    socket_path = path;
    is_suspect = found.st_uid != 0 && found.st_uid != geteuid() &&
                 (stat(directory, &parent) != 0 || parent.st_uid != found.st_uid);
    return true;
}

void client_choose_socket(const char *path)
{
    socket_path = path ? path : getenv(ADMIN_SOCKET_VARIABLE);
    is_default_socket = !socket_path;
    if (!is_default_socket || find_socket_in("."))
        return;
    /* `make run` serves from the build directory, which also holds this program. */
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program) || !find_socket_in(dirname(program)))
        socket_path = ADMIN_SOCKET_OF_SERVICE;
}

static FILE *open_connection(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    /* An empty path would be an abstract socket address, which any user can bind. */
    if (!socket_path[0] || strlen(socket_path) >= sizeof address.sun_path) {
        errno = socket_path[0] ? ENAMETOOLONG : ENOENT;
        return NULL;
    }
    memcpy(address.sun_path, socket_path, strlen(socket_path));
    int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return NULL;
    struct timeval timeout = {.tv_sec = client_timeout_s};
    setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    setsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    FILE *connection = connect(descriptor, (struct sockaddr *)&address, sizeof address) == 0
                           ? fdopen(descriptor, "r")
                           : NULL;
    struct ucred peer = {0};
    if (connection)
        getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    else
        close(descriptor);
    server_pid = peer.pid;
    return connection;
}

static enum exit_code explain_unreachable(void)
{
    const char *advice = errno == EACCES ? "; only the server's own user and root may, so try sudo"
                         : errno == ECONNREFUSED ? "; it is not running"
                         : is_default_socket
                             ? "; if it is running, its log names its admin socket, for --socket"
                             : "";
    display_error("cannot reach mayflyd at %s: %s%s", socket_path, strerror(errno), advice);
    return EXIT_UNREACHABLE;
}

static void on_signal(int number)
{
    (void)number;
    is_interrupted = true;
}

/* Makes the first SIGINT or SIGTERM end the request cleanly. A second one ends the program. */
static void catch_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM};
    for (size_t i = 0; i < ARRAY_COUNT(numbers); i++)
        sigaction(numbers[i],
                  &(struct sigaction){.sa_handler = on_signal,
                                      .sa_flags = (int)SA_RESETHAND | SA_RESTART},
                  NULL);
}

/* Clears and reports an EINTR. On a socket with a timeout, any signal interrupts a read, and so
 * does suspending the process. */
static bool was_interrupted(FILE *connection)
{
    bool interrupted = ferror(connection) && errno == EINTR;
    if (interrupted)
        clearerr(connection);
    return interrupted;
}

/* Reads one line of JSON. Returns NULL if the line is incomplete or invalid. */
static json_t *read_line(FILE *connection)
{
    struct buffer line = {0};
    char *piece = NULL;
    size_t room = 0;
    do {
        ssize_t length = getline(&piece, &room, connection);
        if (length > 0)
            buffer_append(&line, (struct bytes){piece, (size_t)length});
    } while (was_interrupted(connection));
    json_t *parsed = json_loads(buffer_string(&line), 0, NULL);
    free(piece);
    buffer_free(&line);
    return parsed;
}

static bool read_raw(FILE *connection, size_t length, struct buffer *raw)
{
    raw->length = 0;
    if (!buffer_reserve(raw, length))
        return false;
    do
        raw->length += fread(raw->data + raw->length, 1, length - raw->length, connection);
    while (was_interrupted(connection));
    return raw->length == length;
}

static enum exit_code take_answer(const json_t *line, json_t **result)
{
    if ((*result = json_incref(json_object_get(line, "result"))))
        return EXIT_DONE;
    const char *cause = ctl_text(line, "error");
    buffer_printf(&refusal, "%s", cause ? cause : "mayflyd did not answer");
    if (!client_is_quiet || !cause)
        display_error("%s", buffer_string(&refusal));
    return cause ? EXIT_REFUSED : EXIT_UNREACHABLE;
}

static enum exit_code read_answer(FILE *connection, struct follower *follower, json_t **result)
{
    enum exit_code code = EXIT_DONE;
    struct buffer raw = {0};
    for (bool is_over = false; !is_over && code == EXIT_DONE;) {
        json_t *line = read_line(connection);
        json_t *part = json_object_get(line, "part"), *percent = json_object_get(line, "progress");
        is_over = !(part || percent) ||
                  !read_raw(connection, (size_t)ctl_number(line, "raw_bytes"), &raw);
        if (is_over)
            code = take_answer(line, result);
        else if (follower)
            code = follower->take(follower, part, buffer_bytes(&raw));
        else
            display_progress(json_is_integer(percent) ? (int)json_integer_value(percent) : -1);
        if (follower && (follower->wants_end || is_interrupted))
            shutdown(fileno(connection), SHUT_WR);
        json_decref(line);
    }
    buffer_free(&raw);
    return code;
}

enum exit_code client_follow(json_t *request, struct follower *follower, json_t **result)
{
    *result = NULL;
    buffer_free(&refusal);
    if (is_suspect) {
        display_error("%s is another user's; if you trust it, name it with --socket", socket_path);
        return EXIT_UNREACHABLE;
    }
    char *text = json_dumps(request, JSON_COMPACT);
    if (!text) {
        display_error("an argument is not UTF-8");
        return EXIT_USAGE;
    }
    FILE *connection = open_connection();
    enum exit_code code = connection ? EXIT_DONE : explain_unreachable();
    if (connection) {
        if (follower && follower->is_endless)
            catch_signals();
        /* Ignore a failure to send, because the server may already have written the reason. */
        struct iovec pieces[] = {{text, strlen(text)}, {"\n", 1}};
        sendmsg(fileno(connection),
                &(struct msghdr){.msg_iov = pieces, .msg_iovlen = ARRAY_COUNT(pieces)},
                MSG_NOSIGNAL);
        code = read_answer(connection, follower, result);
        (void)fclose(connection);
    }
    free(text);
    return code;
}

enum exit_code client_ask(json_t *request, json_t **result)
{
    return client_follow(request, NULL, result);
}

enum exit_code client_ask_new(json_t *request, json_t **result)
{
    enum exit_code code = client_ask(request, result);
    json_decref(request);
    return code;
}

enum exit_code client_run(json_t *words)
{
    json_t *reply;
    enum exit_code code =
        client_ask_new(json_pack("{s:s, s:o}", "request", "run", "words", words), &reply);
    json_decref(reply);
    return code;
}

const char *client_last_refusal(void)
{
    return buffer_string(&refusal);
}

void client_await_exit(void)
{
    struct pollfd process = {.fd = pidfd_open(server_pid, 0), .events = POLLIN};
    if (process.fd < 0)
        return;
    while (poll(&process, 1, PROGRESS_INTERVAL_MS) == 0)
        display_progress(-1);
    close(process.fd);
}
