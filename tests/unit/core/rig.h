/* A one-core server in this thread, with clocks that move only when told to. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "core/base/random.h"
#include "core/server/server.h"

#define RIG_START_MS ((int64_t)1800000000000)
#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, rig_start, rig_stop)

struct peer {
    struct stream stream;
    struct buffer received;
    bool is_reading, is_closed;
    bool hoards; /* what is written stays queued */
};

extern struct random rig_random;

int rig_start(void **state);
/* Fails if any memory is still counted. */
int rig_stop(void **state);

void rig_set(const char *name, const char *value);
int64_t rig_metric(const char *name);

int64_t rig_now_ms(void);
/* Moves both clocks, or the wall clock alone. Neither runs a turn. */
void rig_pass_ms(int64_t length_ms);
void rig_jump_ms(int64_t length_ms);
/* Each reading of the monotonic clock moves it on by this much, so that slices end. */
void rig_set_tick_ns(uint64_t length_ns);

/* Returns the time until there is more to do. */
uint64_t rig_turn(void);
/* Runs turns until there is nothing to do at this moment, and returns how many. */
size_t rig_settle(void);
/* Lets that much time pass, running whatever comes due. */
void rig_run_for_ms(int64_t length_ms);

/* For a stream that the server opens, and so gives a handler itself. */
void peer_open(struct peer *peer);
void peer_connect(struct peer *peer);
/* Delivers the bytes in a block of just their size, runs one turn, and frees the block. */
void peer_send(struct peer *peer, struct bytes data);
void peer_close(struct peer *peer);

/* Runs an inline command on the rig's own connection. The reply, in RESP, lasts until the next. */
PRINTF_LIKE(1, 2) const char *ask(const char *format, ...);
int64_t integer_in(const char *reply);
