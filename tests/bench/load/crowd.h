/* Closed-loop load: each of --conns connections sends --depth requests, and the next batch when
 * all are answered. */
#pragma once

#include "tests/bench/load/client.h"

struct crowd {
    void (*put_request)(struct load_client *client);
    struct load_client **clients;
    int poller;
    int64_t operations; /* answered */
    int64_t idle_ns;    /* with nothing to read; near 0, the client is the limit */
    int64_t turn_ns;
    bool was_idle;
};

void crowd_start(struct crowd *crowd, void (*put_request)(struct load_client *client));
/* Serves the connections that are ready, without waiting. Returns now_ns(). */
int64_t crowd_poll(struct crowd *crowd);
/* Waits for the replies that are due. */
void crowd_stop(struct crowd *crowd);

/* For put_request: GETs and --sets percent SETs, of keys below `keys`, uniformly. */
void mix_choose(int64_t keys, int64_t ttl_s);
void mix_put(struct load_client *client);
