#include "tests/bench/load/fill.h"

#include <stdio.h>

enum { BATCH_KEYS = 512 };

void fill_one(struct load_client *client, int64_t key, const struct expiry *expiry)
{
    for (int64_t member = 0; member < options.members; member++) {
        if (options.command_count)
            put_template(client, options.commands[0], key, member);
        else
            put_set(client, key, expiry);
        int64_t waiting = client->sent - client->received;
        if (waiting == BATCH_KEYS || waiting * options.value_size > 4 * MIB)
            client_exchange(client);
    }
}

void fill(int64_t first_key, int64_t count, struct expiry expiry)
{
    struct load_client *client = client_open();
    for (int64_t key = first_key; key < first_key + count; key++)
        fill_one(client, key, &expiry);
    client_exchange(client);
    client_close(client);
}

void run_fill(void)
{
    int64_t start_ns = now_ns();
    fill(0, options.keys, expiry_of("EX", options.ttl_s));
    printf("sets_per_s=%.0f ", (double)options.keys * 1e9 / (double)(now_ns() - start_ns));
}

void run_memory(void)
{
    double empty = server_memory();
    run_fill();
    sleep_ns(SECOND_NS);
    double per_key = (server_memory() - empty) / (double)options.keys;
    printf("bytes_per_key=%.1f overhead_per_key=%.1f empty_mib=%.0f", per_key,
           per_key - (double)options.key_size - (double)options.value_size, empty / MIB);
}
