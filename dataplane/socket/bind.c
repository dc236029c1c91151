#include "dataplane/socket/bind.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

#include "core/base/log.h"

struct listed_address {
    char name[NI_MAXHOST];
    bool is_optional;
};

/* Takes the next address off the list. Returns false at the end. */
static bool take_address(struct bytes *list, struct listed_address *address)
{
    struct bytes word = {0};
    while (list->length && !word.length)
        word = bytes_take_until(list, " \t");
    if (!word.length)
        return false;
    address->is_optional = word.data[0] == '-';
    word = (struct bytes){word.data + address->is_optional, word.length - address->is_optional};
    (void)snprintf(address->name, sizeof address->name, "%.*s", BYTES_SHOWN(word, NI_MAXHOST - 1));
    return true;
}

static bool is_ipv6(const char *name)
{
    return strcmp(name, "::*") == 0 || inet_pton(AF_INET6, name, &(struct in6_addr){0}) == 1;
}

/* IPv6 addresses are skipped, as long as the list has another one to listen on. */
const char *bind_check(struct bytes addresses)
{
    bool needs_ipv6 = false, has_ipv4 = false;
    for (struct listed_address address; take_address(&addresses, &address);) {
        const char *name = address.name;
        has_ipv4 |= !strchr(name, ':');
        needs_ipv6 |= !address.is_optional && is_ipv6(name);
        if (address.is_optional || is_ipv6(name))
            continue;
        if (strchr(name, ':'))
            return "IPv6 is not supported, and a port has its own setting";
        if (!name[strspn(name, "0123456789.,/")] && !inet_aton(name, &(struct in_addr){0}))
            return "expected IPv4 addresses, parted by spaces";
    }
    return needs_ipv6 && !has_ipv4 ? "IPv6 is not supported; add an IPv4 address" : NULL;
}

/* Listens on one address. Returns NULL or an error message, and sets `absent` if this machine does
 * not have the address. */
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
    struct bytes list = bytes_of(addresses);
    for (struct listed_address address; take_address(&list, &address);) {
        const char *name = address.name;
        bool absent;
        const char *cause = open_one(name, binding, &absent);
        if (cause && absent && (address.is_optional || is_ipv6(name))) {
            log_line(address.is_optional ? LOG_LEVEL_NOTICE : LOG_LEVEL_WARNING,
                     "Not listening on %s: %s", name, cause);
        } else if (cause) {
            buffer_printf(error, "Cannot listen on %s:%u: %s", name, binding->port, cause);
            return false;
        }
    }
    return true;
}
