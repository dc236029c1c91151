#include "control/admin/admin.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "control/admin/job.h"
#include "control/admin/protocol.h"
#include "control/admin/values.h"
#include "core/base/log.h"
#include "core/runtime/settings/setting.h"
#include "dataplane/socket/unix_path.h"

enum { REQUESTS_MAX = 128, SESSIONS_MAX = 64, PAUSE_MS = 1, LINE_MAX_BYTES = 1024 * 1024 };

static char *socket_path;
static const struct setting settings[] = {
    {.name = "admin-socket",
     .type = SETTING_TEXT,
     .flags = SETTING_AT_START | SETTING_PROTECTED,
     .text = &socket_path,
     .initial = ADMIN_SOCKET_DEFAULT,
     .help = "Path of the Unix socket that mayflyctl uses; \"\" disables it."},
};
REGISTER_SETTINGS(settings)

struct session {
    struct bufferevent *connection; /* NULL if this slot is free */
    struct job *job;                /* the request that is in progress */
    struct event *timer;            /* schedules the job's next poll */
    bool ended;                     /* the client has closed its sending side */
};

static const struct admin_request *requests[REQUESTS_MAX];
static size_t request_count;
static struct evconnlistener *listener;
static struct event *sweeper;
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

/* Writes the result, or the error if `result` is NULL, and releases both. */
static bool write_answer(struct evbuffer *output, json_t *result, struct buffer *error)
{
    struct bytes cause = error->length ? buffer_bytes(error) : BYTES("out of memory");
    json_t *line = result ? json_pack("{s:o}", "result", result)
                          : json_pack("{s:o}", "error", value_text(cause));
    buffer_free(error);
    return admin_write_line(output, line);
}

static void run_in(struct event *timer, unsigned pause_ms)
{
    event_add(timer, &(struct timeval){.tv_usec = (suseconds_t)(pause_ms * NS_PER_MS / NS_PER_US)});
}

static void sweep(evutil_socket_t descriptor, short what, void *unused)
{
    (void)descriptor, (void)what, (void)unused;
    if (!jobs_sweep())
        run_in(sweeper, PAUSE_MS);
}

static void retire_session_job(struct session *session)
{
    if (!session->job)
        return;
    job_retire(session->job);
    session->job = NULL;
    sweep(-1, 0, NULL);
}

static void end_session(struct session *session)
{
    retire_session_job(session);
    if (session->timer)
        event_free(session->timer);
    bufferevent_free(session->connection);
    *session = (struct session){0};
}

/* Handles the next request line, if one has arrived. Returns false if the session must end. */
static bool take_request(struct session *session, struct evbuffer *output)
{
    struct evbuffer *input = bufferevent_get_input(session->connection);
    size_t length;
    char *line = evbuffer_readln(input, &length, EVBUFFER_EOL_LF);
    if (!line)
        return !session->ended && evbuffer_get_length(input) < LINE_MAX_BYTES;
    struct buffer error = {0};
    json_t *request = json_loadb(line, length, 0, NULL), *result = dispatch(request, &error);
    json_decref(request);
    free(line);
    session->job = job_take_new();
    if (session->job && result == JOB_PENDING) {
        session->job->output = output;
        run_in(session->timer, PAUSE_MS);
        return true;
    }
    retire_session_job(session);
    return write_answer(output, result, &error);
}

static bool follow_job(struct session *session, struct evbuffer *output)
{
    struct buffer error = {0};
    session->job->is_asked_to_end = session->ended;
    json_t *result = job_poll(session->job, &error);
    if (result == JOB_PENDING) {
        run_in(session->timer, MAX(session->job->kind->pause_ms, PAUSE_MS));
        return true;
    }
    retire_session_job(session);
    return write_answer(output, result, &error);
}

/* Advances the session, but only once its previous line has been sent. A client that never reads
 * therefore holds little memory. */
static void advance_session(struct bufferevent *connection, void *context)
{
    struct session *session = context;
    struct evbuffer *output = bufferevent_get_output(connection);
    if (evbuffer_get_length(output) || (session->job && evtimer_pending(session->timer, NULL)))
        return;
    if (!(session->job ? follow_job(session, output) : take_request(session, output)))
        end_session(session);
}

static void on_timer(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    advance_session(((struct session *)context)->connection, context);
}

static void on_event(struct bufferevent *connection, short what, void *context)
{
    struct session *session = context;
    session->ended = true;
    if (what & (BEV_EVENT_ERROR | BEV_EVENT_WRITING))
        end_session(session);
    else
        advance_session(connection, session);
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
    if (!(session->timer = evtimer_new(evconnlistener_get_base(from), on_timer, session))) {
        end_session(session);
        return;
    }
    bufferevent_set_max_single_write(session->connection, LINE_MAX_BYTES);
    bufferevent_setcb(session->connection, advance_session, advance_session, on_event, session);
    bufferevent_setwatermark(session->connection, EV_READ, 0, LINE_MAX_BYTES);
    bufferevent_enable(session->connection, EV_READ);
}

/* Opens the admin socket. Returns NULL on success, or the reason for the failure. */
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
    if (!listener || !(sweeper = evtimer_new(events, sweep, NULL)))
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
    /* Failing to open the default socket is only a warning, because the user did not ask for it and
     * two servers often share a directory. */
    if (strcmp(socket_path, ADMIN_SOCKET_DEFAULT) == 0) {
        log_line(LOG_LEVEL_WARNING,
                 "mayflyctl cannot reach this server, until admin-socket or dir is set: %s: %s",
                 socket_path, cause);
        return true;
    }
    buffer_printf(error, "Cannot open the admin-socket %s: %s", socket_path, cause);
    return false;
}

/* Ends a session at shutdown. The event loop will not run again, so the client receives only what
 * its socket accepts now. */
static void end_session_at_shutdown(struct session *session)
{
    struct evbuffer *output = bufferevent_get_output(session->connection);
    struct buffer error = {0};
    if (session->job) {
        buffer_printf(&error, "mayflyd is shutting down");
        write_answer(output, session->job->stops_server ? json_string("OK") : NULL, &error);
    }
    const void *rest = evbuffer_pullup(output, -1);
    if (rest)
        send(bufferevent_getfd(session->connection), rest, evbuffer_get_length(output),
             MSG_NOSIGNAL);
    end_session(session);
}

void admin_stop(void)
{
    if (!listener)
        return;
    for (size_t i = 0; i < SESSIONS_MAX; i++)
        if (sessions[i].connection)
            end_session_at_shutdown(&sessions[i]);
    while (!jobs_sweep())
        usleep(PAUSE_MS * NS_PER_MS / NS_PER_US);
    if (sweeper)
        event_free(sweeper);
    unlink(bound_path);
    evconnlistener_free(listener);
    listener = NULL;
}
