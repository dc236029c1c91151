/* The cache as its host program drives it.
 *
 * The main thread applies the settings and calls server_start. Then one thread per core runs:
 *
 *     worker_attach(core);
 *     while (running) {
 *         receive: client_accept for new streams, their handlers for all else
 *         served = worker_serve();
 *         send what was written; free the received packets
 *         wait_ns = worker_housekeeping(idle);
 *         send what was written
 *         if (long idle && wait_ns && worker_sleep_begin()) {
 *             sleep for up to wait_ns, or until a packet comes or host.wake is called
 *             worker_sleep_end();
 *         }
 *     }
 *     close every stream (on_closed); worker_detach();
 */
#pragma once

#include "core/base/buffer.h"
#include "core/runtime/host.h"

/* On failure, `error` says why. liburcu's and jemalloc's helper threads start here, with the
 * caller's CPU affinity. */
MUST_CHECK bool server_start(const struct host *services, unsigned cores, struct buffer *error);
/* Frees everything. Call it after every core has detached. */
void server_stop(void);

/* Returns the number of keys in the shards that a core owns. Any thread may call it. */
uint64_t server_keys_on_core(unsigned core);

void worker_attach(unsigned core);
/* Every core calls this, and it returns once all have. */
void worker_detach(void);

/* Runs the requests that have arrived, and those that were parked, and writes their replies.
 * Returns how many it finished. */
unsigned worker_serve(void);

/* Delivers mail, runs timers and a bounded slice of background work, and reports an RCU quiescent
 * state. `idle` says that the loop iteration served nothing, which lets the tasks run without
 * earning a share. Returns the time until there is more to do, which may be 0. */
uint64_t worker_housekeeping(bool idle);

/* Prepares for an idle sleep. Returns false if work has arrived since worker_housekeeping; the core
 * must then neither sleep nor call worker_sleep_end. */
MUST_CHECK bool worker_sleep_begin(void);
void worker_sleep_end(void);
