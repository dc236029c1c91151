/* A background save under writes: 50,000 SETs a second of random keys that exist, each sent when
 * due, from just before BGSAVE until LASTSAVE changes. The last save must be a second old. */
#include "core/base/random.h"
#include "tests/bench/load/client.h"

#include <stdio.h>
#include <stdlib.h>

enum { GAP_NS = 20000, WATCH_GAP_MS = 10, DAY_S = 86400 };

static int compare(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static void print_latencies(int64_t *latencies_ns, int64_t count)
{
    qsort(latencies_ns, (size_t)count, sizeof *latencies_ns, compare);
    printf("p50_us=%ld p99_us=%ld max_us=%ld ", latencies_ns[count / 2] / 1000,
           latencies_ns[count * 99 / 100] / 1000, latencies_ns[count - 1] / 1000);
}

void run_save(void)
{
    struct load_client *writer = client_open(), *watcher = client_open();
    struct expiry expiry = expiry_of("EX", DAY_S);
    struct random random = {.state = 3};
    int64_t most = options.seconds * SECOND_NS / GAP_NS, watch_ns = 0, saved_ns = 0;
    int64_t *latencies_ns = allocate((size_t)most * sizeof *latencies_ns);
    put_word(watcher, "LASTSAVE", EXPECT_NUMBER);
    client_exchange(watcher);
    int64_t last_save = watcher->number, start_ns = now_ns();
    double before = server_memory(), peak = before;
    put_word(watcher, "BGSAVE", EXPECT_NO_ERROR);
    client_send(watcher);
    while (!saved_ns || writer->received < writer->sent) {
        int64_t elapsed_ns = now_ns() - start_ns, sent = writer->sent;
        if (elapsed_ns >= options.seconds * SECOND_NS)
            fail("the save takes longer than --seconds");
        while (!saved_ns && writer->sent * GAP_NS <= elapsed_ns &&
               writer->sent - writer->received < DEPTH_MAX)
            put_set(writer, (int64_t)random_below(&random, (uint64_t)options.keys), &expiry);
        if (writer->sent != sent)
            client_send(writer);
        if (client_readable(writer)) {
            int64_t answered = writer->received;
            for (client_receive(writer); answered < writer->received; answered++)
                latencies_ns[answered] = now_ns() - start_ns - answered * GAP_NS;
        }
        if (watcher->received < watcher->sent) {
            if (client_readable(watcher) && client_receive(watcher) && watcher->number != last_save)
                saved_ns = elapsed_ns;
        } else if (!saved_ns && elapsed_ns >= watch_ns) {
            watch_ns = elapsed_ns + WATCH_GAP_MS * MILLISECOND_NS;
            double memory = server_memory();
            peak = MAX(peak, memory);
            put_word(watcher, "LASTSAVE", EXPECT_NUMBER);
            client_send(watcher);
        }
    }
    print_latencies(latencies_ns, writer->sent);
    printf("loaded_save_s=%.3f before_bytes=%.0f grown_bytes=%.0f", (double)saved_ns / 1e9, before,
           peak - before);
    free(latencies_ns);
    client_close(writer);
    client_close(watcher);
}
