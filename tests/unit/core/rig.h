/* The unit-test rig: a one-core server in the calling thread, with clocks that the test
 * controls. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "core/base/random.h"
#include "core/server/server.h"

#define RIG_START_MS ((int64_t)1800000000000)
#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, rig_set_up, rig_tear_down)

struct peer {
    struct stream stream;
    struct buffer received;
    bool is_reading, is_closed;
    bool hoards; /* written bytes stay queued, as for a client that does not read */
};

extern struct random rig_random;

int rig_start(void **state);
/* Stops the server, and fails the test if keyspace memory has leaked. */
int rig_stop(void **state);
/* These do the same in a temporary working directory, so that no test finds another's files. */
int rig_set_up(void **state);
int rig_tear_down(void **state);

void rig_set(const char *name, const char *value);
int64_t rig_metric(const char *name);

int64_t rig_now_ms(void);
/* rig_pass_ms moves both clocks, and rig_jump_ms only the wall clock. Neither runs the loop. */
void rig_pass_ms(int64_t length_ms);
void rig_jump_ms(int64_t length_ms);
/* Sets how far each reading advances the monotonic clock, which lets time slices end. */
void rig_set_tick_ns(uint64_t length_ns);

/* Runs one loop iteration, and returns the time until there is more to do. */
uint64_t rig_turn(void);
/* Runs loop iterations until there is nothing to do at this moment, and returns how many. */
size_t rig_settle(void);
/* Lets that much time pass, running whatever comes due. */
void rig_run_for_ms(int64_t length_ms);

/* Prepares a peer for an outbound stream, whose handler the server sets itself. */
void peer_open(struct peer *peer);
void peer_connect(struct peer *peer);
/* Delivers the bytes in a block of exactly their size, runs one loop iteration, and frees the
 * block. */
void peer_send(struct peer *peer, struct bytes data);
void peer_close(struct peer *peer);

/* Runs an inline command on the rig's own connection. Returns the RESP reply, which is valid until
 * the next call. */
PRINTF_LIKE(1, 2) const char *ask(const char *format, ...);
int64_t integer_in(const char *reply);
