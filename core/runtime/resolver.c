#include "core/runtime/resolver.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <netdb.h>

#include "core/base/memory.h"
#include "core/runtime/thread.h"

enum { THREADS_MAX = 64 };

struct lookup {
    char name[HOST_NAME_BYTES_MAX + 1];
    uint32_t address;
    const char *failure;
    bool has_answer;
    unsigned refcount;
};

static unsigned thread_count;

bool resolver_accepts(struct bytes name)
{
    for (size_t i = 0; i < name.length; i++)
        if (!isalnum((unsigned char)name.data[i]) && !memchr(".-_:", name.data[i], strlen(".-_:")))
            return false;
    return name.length > 0 && name.length <= HOST_NAME_BYTES_MAX;
}

void resolver_end(struct lookup *lookup)
{
    if (lookup && __atomic_sub_fetch(&lookup->refcount, 1, __ATOMIC_ACQ_REL) == 0)
        memory_free(MEMORY_BUFFERS, lookup);
}

static void answer(struct lookup *lookup, struct in_addr address, const char *failure)
{
    lookup->address = ntohl(address.s_addr);
    lookup->failure = failure;
    STORE_RELEASE(lookup->has_answer, true);
}

static void *ask_system(void *argument)
{
    struct lookup *lookup = argument;
    struct addrinfo wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM}, *found;
    int result = getaddrinfo(lookup->name, NULL, &wanted, &found);
    if (result == 0) {
        answer(lookup, ((struct sockaddr_in *)(void *)found->ai_addr)->sin_addr, NULL);
        freeaddrinfo(found);
    } else {
        answer(lookup, (struct in_addr){0}, gai_strerror(result));
    }
    resolver_end(lookup);
    __atomic_fetch_sub(&thread_count, 1, __ATOMIC_RELAXED);
    return NULL;
}

static bool start_thread(struct lookup *lookup)
{
    pthread_t thread;
    lookup->refcount++;
    if (__atomic_add_fetch(&thread_count, 1, __ATOMIC_RELAXED) <= THREADS_MAX &&
        thread_start(&thread, "dns", ask_system, lookup, NULL)) {
        pthread_detach(thread);
        return true;
    }
    __atomic_fetch_sub(&thread_count, 1, __ATOMIC_RELAXED);
    lookup->refcount--;
    return false;
}

struct lookup *resolver_begin(struct bytes name)
{
    struct lookup *lookup = memory_zalloc(MEMORY_BUFFERS, sizeof *lookup);
    if (!lookup)
        return NULL;
    struct in_addr address = {0};
    lookup->refcount = 1;
    memcpy(lookup->name, name.data, MIN(name.length, HOST_NAME_BYTES_MAX));
    if (!resolver_accepts(name))
        answer(lookup, address, "that is no host name");
    else if (inet_pton(AF_INET, lookup->name, &address) == 1)
        answer(lookup, address, NULL);
    else if (!start_thread(lookup))
        answer(lookup, address, "too many names are being looked up");
    return lookup;
}

bool resolver_has_answer(const struct lookup *lookup, uint32_t *address, const char **failure)
{
    if (!LOAD_ACQUIRE(lookup->has_answer))
        return false;
    *address = lookup->address;
    *failure = lookup->failure;
    return true;
}

const char *resolver_name(const struct lookup *lookup)
{
    return lookup->name;
}
