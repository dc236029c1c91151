#include "control/metrics/endpoint.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>

#include "control/metrics/page.h"
#include "control/metrics/sampler.h"
#include "core/runtime/settings/setting.h"
#include "dataplane/loop/loop_settings.h"
#include "dataplane/socket/bind.h"

enum { CONNECTIONS_MAX = 8, HEADER_BYTES_MAX = 8 * KIB, TIMEOUT_S = 10, BACKLOG = 64 };

static int64_t port;
static const struct setting settings[] = {
    {.name = "metrics-port",
     .type = SETTING_INTEGER,
     .flags = SETTING_AT_START,
     .number = &port,
     .initial = "0",
     .max = UINT16_MAX,
     .help = "The HTTP port for Prometheus, on each address of `bind`; 0 for none."},
};
REGISTER_SETTINGS(settings)

static struct evhttp *http;
/* The open connections, oldest first. libevent neither limits connections nor reports when one
 * ends. We therefore hold a reference to each, and recognise an ended one by its cleared callbacks.
 * The reference also keeps the socket open, so that its events never see a reused descriptor. */
static struct bufferevent *connections[CONNECTIONS_MAX];
static size_t connection_count;

static void forget_ended(void)
{
    size_t kept = 0;
    for (size_t i = 0; i < connection_count; i++) {
        bufferevent_event_cb on_event;
        bufferevent_getcb(connections[i], NULL, NULL, &on_event, NULL);
        if (on_event)
            connections[kept++] = connections[i];
        else
            bufferevent_decref(connections[i]);
    }
    connection_count = kept;
}

/* At the limit, the oldest connection is closed, so that idle ones cannot lock Prometheus out. */
static struct bufferevent *open_connection(struct event_base *events, void *unused)
{
    (void)unused;
    forget_ended();
    if (connection_count == CONNECTIONS_MAX) {
        bufferevent_trigger_event(connections[0], BEV_EVENT_READING | BEV_EVENT_EOF, 0);
        bufferevent_decref(connections[0]);
        memmove(connections, connections + 1, --connection_count * sizeof *connections);
    }
    struct bufferevent *connection = bufferevent_socket_new(events, -1, BEV_OPT_CLOSE_ON_FREE);
    if (connection) {
        bufferevent_setwatermark(connection, EV_READ, 0, 2 * HEADER_BYTES_MAX);
        bufferevent_incref(connection);
        connections[connection_count++] = connection;
    }
    return connection;
}

static void on_scrape(struct evhttp_request *request, void *unused)
{
    (void)unused;
    struct buffer page = {0};
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    metrics_write_page(&page);
    bool wants_body = evhttp_request_get_command(request) == EVHTTP_REQ_GET;
    if (page.failed ||
        (wants_body &&
         evbuffer_add(evhttp_request_get_output_buffer(request), page.data, page.length)) ||
        evhttp_add_header(headers, "Content-Type", "text/plain; version=0.0.4; charset=utf-8") ||
        evhttp_add_header(headers, "Connection", "close"))
        evhttp_send_error(request, HTTP_SERVUNAVAIL, "Out of memory");
    else
        evhttp_send_reply(request, HTTP_OK, "OK", NULL);
    buffer_free(&page);
}

static void on_other(struct evhttp_request *request, void *unused)
{
    (void)unused;
    evhttp_send_error(request, HTTP_NOTFOUND, "Not found: the metrics are at /metrics");
}

static bool take_listener(int descriptor)
{
    return evhttp_accept_socket(http, descriptor) == 0;
}

bool metrics_endpoint_start(struct event_base *events, struct buffer *error)
{
    if (!port)
        return true;
    if (!loop_settings.bind[0]) {
        buffer_printf(error, "metrics-port needs an address in bind");
        return false;
    }
    if (!(http = evhttp_new(events)) || evhttp_set_cb(http, "/metrics", on_scrape, NULL)) {
        buffer_printf(error, "Cannot start: out of memory");
        return false;
    }
    evhttp_set_gencb(http, on_other, NULL);
    evhttp_set_bevcb(http, open_connection, NULL);
    evhttp_set_allowed_methods(http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(http, HEADER_BYTES_MAX);
    evhttp_set_max_body_size(http, 0);
    evhttp_set_timeout(http, TIMEOUT_S);
    sampler_enable();
    struct binding binding = {.port = (uint16_t)port,
                              .backlog = BACKLOG,
                              .purpose = "for Prometheus",
                              .take = take_listener};
    return bind_all(loop_settings.bind, &binding, error);
}

void metrics_endpoint_stop(void)
{
    if (http)
        evhttp_free(http);
    http = NULL;
    forget_ended();
}
