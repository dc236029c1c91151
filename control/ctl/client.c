#include "control/ctl/client.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "control/ctl/display.h"

enum { TIMEOUT_S = 30 };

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

enum exit_code client_ask(const char *socket_path, json_t *request, json_t **result)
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
