#include "control/ctl/client.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "control/admin/protocol.h"
#include "control/ctl/display.h"

enum { TIMEOUT_S = 30, POLL_INTERVAL_US = 20000 };

static const char *socket_path;

void client_choose_socket(const char *path)
{
    socket_path = path ? path : getenv(ADMIN_SOCKET_VARIABLE);
    if (!socket_path)
        socket_path = access(ADMIN_SOCKET_DEFAULT, F_OK) == 0 ? ADMIN_SOCKET_DEFAULT
                                                              : ADMIN_SOCKET_OF_SERVICE;
}

static FILE *open_connection(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path) {
        errno = ENAMETOOLONG;
        return NULL;
    }
    memcpy(address.sun_path, path, strlen(path));
    int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return NULL;
    struct timeval timeout = {.tv_sec = TIMEOUT_S};
    setsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    FILE *connection = connect(descriptor, (struct sockaddr *)&address, sizeof address) == 0
                           ? fdopen(descriptor, "r")
                           : NULL;
    if (!connection)
        close(descriptor);
    return connection;
}

static int send_text(const char *text, size_t length, void *connection)
{
    return send(fileno(connection), text, length, MSG_NOSIGNAL) == (ssize_t)length ? 0 : -1;
}

static enum exit_code ask_once(json_t *request, json_t **result)
{
    FILE *connection = open_connection(socket_path);
    if (!connection) {
        display_error(
            "cannot reach mayflyd at %s: %s; its log names its admin socket, for --socket",
            socket_path, strerror(errno));
        json_decref(request);
        return EXIT_UNREACHABLE;
    }
    /* Even if sending fails, the server may have said why. */
    if (json_dump_callback(request, send_text, connection, JSON_COMPACT) == 0)
        send_text("\n", 1, connection);
    json_decref(request);
    json_t *reply = json_loadf(connection, JSON_DISABLE_EOF_CHECK, NULL);
    (void)fclose(connection);
    *result = json_incref(json_object_get(reply, "result"));
    const char *refusal = json_string_value(json_object_get(reply, "error"));
    enum exit_code code = *result ? EXIT_DONE : refusal ? EXIT_REFUSED : EXIT_UNREACHABLE;
    if (!*result)
        display_error("%s", refusal ? refusal : "mayflyd did not answer");
    json_decref(reply);
    return code;
}

enum exit_code client_ask(json_t *request, json_t **result)
{
    *result = NULL;
    enum exit_code code = ask_once(json_incref(request), result);
    for (json_t *job; (job = json_object_get(*result, "job"));) {
        request = json_pack("{s:s,s:O}", "request", "job", "job", job);
        display_progress((int)json_integer_value(json_object_get(*result, "percent")));
        json_decref(*result);
        *result = NULL;
        usleep(POLL_INTERVAL_US);
        display_progress(-1);
        code = ask_once(request, result);
    }
    return code;
}
