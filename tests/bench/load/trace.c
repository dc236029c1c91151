/* A cache-aside client: it GETs each key of a trace, and SETs those that missed.
 *
 * It asks for --depth keys at a time. A key that misses twice in one batch counts as one miss: a
 * client that asked one by one would have stored it in between. */
#include "tests/bench/load/client.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

static bool repeats(const uint32_t *keys, size_t index)
{
    for (size_t earlier = 0; earlier < index; earlier++)
        if (keys[earlier] == keys[index])
            return true;
    return false;
}

/* Returns the misses. Their SETs go out with the next batch. */
static int64_t replay(struct load_client *client, const uint32_t *keys, size_t count)
{
    int64_t first = client->sent, missed = 0;
    for (size_t i = 0; i < count; i++)
        put_get(client, ntohl(keys[i]));
    client_exchange(client);
    struct expiry expiry = expiry_of("EX", options.ttl_s);
    for (size_t i = 0; i < count; i++) {
        if (client->expected[(first + (int64_t)i) % DEPTH_MAX] == MISSED && !repeats(keys, i)) {
            put_set(client, ntohl(keys[i]), &expiry);
            missed++;
        }
    }
    return missed;
}

void run_trace(void)
{
    if (!options.trace || options.depth > DEPTH_MAX / 2)
        fail("trace needs --trace, and a --depth of at most %d", DEPTH_MAX / 2);
    FILE *file = fopen(options.trace, "rb");
    if (!file)
        fail("%s: %s", options.trace, strerror(errno));
    struct load_client *client = client_open();
    uint32_t keys[DEPTH_MAX];
    int64_t requests = 0, missed = 0;
    for (size_t count; requests < options.operations &&
                       (count = fread(keys, sizeof *keys, (size_t)options.depth, file));) {
        missed += replay(client, keys, count);
        requests += (int64_t)count;
    }
    if (ferror(file) || !requests)
        fail("%s: unreadable or empty", options.trace);
    (void)fclose(file);
    printf("requests=%ld miss_percent=%.3f items=%ld", requests,
           100 * (double)missed / (double)requests, client_dbsize(client));
    client_close(client);
}
