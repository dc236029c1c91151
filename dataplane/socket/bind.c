#include "dataplane/socket/bind.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

#include "core/base/log.h"

/* Returns NULL or the cause. `absent` says that the address is none of this machine's. */
static const char *open_one(const char *name, const struct binding *binding, bool *absent)
{
    *absent = true;
    if (strchr(name, ':'))
        return "IPv6 is not supported";
    struct addrinfo *found, hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    int result = getaddrinfo(strcmp(name, "*") ? name : "0.0.0.0", NULL, &hints, &found);
    if (result)
        return gai_strerror(result);
    struct sockaddr_in address;
    memcpy(&address, found->ai_addr, sizeof address);
    freeaddrinfo(found);
    address.sin_port = htons(binding->port);

    *absent = false;
    int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return strerror(errno);
    setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &(int){true}, sizeof(int));
    if (bind(descriptor, (struct sockaddr *)&address, sizeof address) ||
        listen(descriptor, binding->backlog)) {
        int cause = errno;
        close(descriptor);
        *absent = cause == EADDRNOTAVAIL;
        return strerror(cause);
    }
    if (!binding->take(descriptor)) {
        close(descriptor);
        return "there are too many addresses";
    }
    log_line(LOG_LEVEL_NOTICE, "Listening on %s:%u %s", inet_ntoa(address.sin_addr), binding->port,
             binding->purpose);
    return NULL;
}

bool bind_all(const char *addresses, const struct binding *binding, struct buffer *error)
{
    for (const char *at = addresses; *(at += strspn(at, " \t")); at += strcspn(at, " \t")) {
        bool optional = *at == '-', absent;
        char name[NI_MAXHOST];
        (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(at + optional, " \t"),
                       at + optional);
        const char *cause = open_one(name, binding, &absent);
        if (cause && optional && absent) {
            log_line(LOG_LEVEL_NOTICE, "Not listening on %s: %s", name, cause);
        } else if (cause) {
            buffer_printf(error, "Cannot listen on %s:%u: %s", name, binding->port, cause);
            return false;
        }
    }
    return true;
}
