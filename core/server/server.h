/* The cache as its host program drives it.
 *
 * The main thread applies the settings and calls server_start. Then one thread per core runs:
 *
 *     worker_attach(core);
 *     while (running) {
 *         receive: server_accept for new streams, their handlers for all else
 *         served = worker_serve();
 *         send what was written; free the received packets
 *         wait_ns = worker_tend(idle);
 *         send what was written
 *         if (long idle && wait_ns && worker_nap_begin()) {
 *             sleep for up to wait_ns, or until a packet comes or host.wake is called
 *             worker_nap_end();
 *         }
 *     }
 *     close every stream (on_closed); worker_detach();
 */
#pragma once

#include "core/base/buffer.h"
#include "core/server/host.h"

#define MAYFLY_VERSION "0.2.1"
#define REDIS_VERSION "7.2.6" /* whose behaviour we follow: clients switch on it */

/* On failure, `error` says why. liburcu's and jemalloc's helper threads start here, with the
 * caller's CPU affinity. */
MUST_CHECK bool server_start(const struct host *services, unsigned cores, struct buffer *error);
/* After every core has detached: frees everything. */
void server_stop(void);

/* From any thread: begins an orderly stop, as SHUTDOWN does. It ends in host.shut_down. */
void server_request_shutdown(void);

/* Takes on a new connection of the calling core by setting its handler, or refuses it by writing
 * the reason and closing it. */
void server_accept(struct stream *stream);

/* From any thread: the keys in the shards that a core owns. */
uint64_t server_keys_on_core(unsigned core);

void worker_attach(unsigned core);
/* Every core calls this, and it returns once all have. */
void worker_detach(void);

/* Runs the requests that have arrived, and those that were parked, and writes their replies.
 * Returns how many it finished. */
unsigned worker_serve(void);

/* Takes mail, runs timers and a bounded slice of upkeep (a longer one if the turn was `idle`), and
 * reports an RCU quiescent state. Returns the time until there is more to do: 0 for at once. */
uint64_t worker_tend(bool idle);

/* False if work has come in since worker_tend; there is then no nap to end. */
MUST_CHECK bool worker_nap_begin(void);
void worker_nap_end(void);
