#include "control/admin/admin.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "control/admin/protocol.h"
#include "core/base/log.h"
#include "core/settings/setting.h"
#include "dataplane/socket/unix_path.h"

enum { REQUESTS_MAX = 128, SESSIONS_MAX = 16, LINE_MAX_BYTES = 1024 * 1024 };

static char *socket_path;
static const struct setting settings[] = {
    {"admin-socket", SETTING_TEXT, SETTING_AT_START | SETTING_PROTECTED, .text = &socket_path,
     .initial = ADMIN_SOCKET_DEFAULT, .help = "The Unix socket for mayflyctl; \"\" for none."},
};
REGISTER_SETTINGS(settings)

struct session {
    struct bufferevent *connection; /* NULL if this one is free */
    bool ended;                     /* the client will send no more */
};

static const struct admin_request *requests[REQUESTS_MAX];
static size_t request_count;
static struct evconnlistener *listener;
static struct session sessions[SESSIONS_MAX];
static char bound_path[PATH_MAX];

void admin_register(const struct admin_request *table, size_t count)
{
    assert(request_count + count <= REQUESTS_MAX);
    for (size_t i = 0; i < count; i++)
        requests[request_count++] = &table[i];
}

static json_t *dispatch(const json_t *request, struct buffer *error)
{
    const char *name = json_string_value(json_object_get(request, "request"));
    for (size_t i = 0; name && i < request_count; i++)
        if (strcmp(requests[i]->name, name) == 0)
            return requests[i]->handle(request, error);
    buffer_printf(error, name ? "no such request" : "expected a JSON object with a \"request\"");
    return NULL;
}

static int add_output(const char *text, size_t length, void *output)
{
    return evbuffer_add(output, text, length);
}

static bool answer(const char *line, size_t length, struct evbuffer *output)
{
    struct buffer error = {0};
    json_t *request = json_loadb(line, length, 0, NULL), *result = dispatch(request, &error);
    json_t *reply = result ? json_pack("{s:o}", "result", result)
                           : json_pack("{s:s}", "error",
                                       error.length ? buffer_string(&error) : "out of memory");
    bool written = reply && json_dump_callback(reply, add_output, output, JSON_COMPACT) == 0 &&
                   evbuffer_add(output, "\n", 1) == 0;
    json_decref(reply);
    json_decref(request);
    buffer_free(&error);
    return written;
}

static void end_session(struct session *session)
{
    bufferevent_free(session->connection);
    *session = (struct session){0};
}

/* A request waits until the previous answer has left, so a client that never reads holds little. */
static void go_on(struct bufferevent *connection, void *context)
{
    struct session *session = context;
    struct evbuffer *input = bufferevent_get_input(connection);
    struct evbuffer *output = bufferevent_get_output(connection);
    if (evbuffer_get_length(output))
        return;
    size_t length;
    char *line = evbuffer_readln(input, &length, EVBUFFER_EOL_LF);
    if (line ? !answer(line, length, output)
             : session->ended || evbuffer_get_length(input) >= LINE_MAX_BYTES)
        end_session(session);
    free(line);
}

static void on_event(struct bufferevent *connection, short what, void *context)
{
    struct session *session = context;
    session->ended = true;
    if (what & BEV_EVENT_ERROR)
        end_session(session);
    else
        go_on(connection, session);
}

static void on_accept(struct evconnlistener *from, evutil_socket_t descriptor,
                      struct sockaddr *address, int length, void *unused)
{
    (void)address, (void)length, (void)unused;
    struct session *session = sessions;
    while (session < sessions + SESSIONS_MAX && session->connection)
        session++;
    if (session == sessions + SESSIONS_MAX ||
        !(session->connection = bufferevent_socket_new(evconnlistener_get_base(from), descriptor,
                                                       BEV_OPT_CLOSE_ON_FREE))) {
        static const char reply[] = "{\"error\":\"too many admin connections\"}\n";
        send(descriptor, reply, sizeof reply - 1, MSG_NOSIGNAL);
        close(descriptor);
        return;
    }
    bufferevent_setcb(session->connection, go_on, go_on, on_event, session);
    bufferevent_setwatermark(session->connection, EV_READ, 0, LINE_MAX_BYTES);
    bufferevent_enable(session->connection, EV_READ);
}

/* Returns NULL or the cause. */
static const char *open_listener(struct event_base *events)
{
    const char *obstacle = unix_path_make_free(socket_path);
    if (obstacle)
        return obstacle;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, socket_path, strlen(socket_path));
    mode_t old_mask = umask(S_IXUSR | S_IRWXG | S_IRWXO);
    listener = evconnlistener_new_bind(events, on_accept, NULL,
                                       LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, SESSIONS_MAX,
                                       (struct sockaddr *)&address, sizeof address);
    umask(old_mask);
    if (!listener)
        return strerror(errno);
    if (!realpath(socket_path, bound_path))
        bound_path[0] = '\0';
    log_line(LOG_LEVEL_NOTICE, "The admin socket is %s", bound_path);
    return NULL;
}

bool admin_start(struct event_base *events, struct buffer *error)
{
    const char *cause = socket_path[0] ? open_listener(events) : NULL;
    if (!cause)
        return true;
    /* Nobody asked for the default one, and a second server in one directory is common. */
    if (strcmp(socket_path, ADMIN_SOCKET_DEFAULT) == 0) {
        log_line(LOG_LEVEL_WARNING,
                 "mayflyctl cannot reach this server, until admin-socket or dir is set: %s: %s",
                 socket_path, cause);
        return true;
    }
    buffer_printf(error, "Cannot open the admin-socket %s: %s", socket_path, cause);
    return false;
}

void admin_stop(void)
{
    if (!listener)
        return;
    for (size_t i = 0; i < SESSIONS_MAX; i++)
        if (sessions[i].connection)
            end_session(&sessions[i]);
    unlink(bound_path);
    evconnlistener_free(listener);
    listener = NULL;
}
