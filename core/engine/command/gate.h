/* Gates: how a feature sees, refuses or takes over commands without the dispatcher knowing of it.
 * A gate is switched on for one client or for all, and costs nothing while it is off. Nested calls
 * pass the gates too, with `parent` set; they cannot wait. */
#pragma once

#include "core/engine/command/call.h"

/* In the order in which they are asked. */
enum gate {
    GATE_RENAMED,
    GATE_ACCESS,
    GATE_PAUSE, /* nothing is evicted meanwhile, so a write must wait before it asks for room */
    /* The dispatcher's own check of maxmemory comes here. */
    GATE_STORAGE,
    GATE_REPLICATION,
    GATE_SUBSCRIBER,
    GATE_BUSY_SCRIPT,
    GATE_TRANSACTION,
    GATE_BLOCKING,
    GATE_TRACKING,
    GATE_MONITOR,
    GATE_SLOWLOG,
    GATE_HOT_KEYS,
    GATE_COUNT
};
static_assert(GATE_COUNT <= 32, "the gates that are on are the bits of one word");

/* Every callback is optional. */
struct gate_operations {
    /* Before any lock is taken; perhaps more than once for a request. False if the gate has dealt
     * with the call: by call_refuse, by another reply, or by call_wait or call_yield. */
    bool (*admit)(struct call *call);
    /* The call has been refused, by anyone. `command` may be NULL, and the error is the last thing
     * in the reply, from `mark` on. */
    void (*refused)(struct call *call, size_t mark);
    /* The handler is about to run, and has just finished, with the call's locks held. While a gate
     * with either is on, no command runs lock-free. */
    void (*starting)(struct call *call);
    void (*finished)(struct call *call);
    /* After each call that was timed: all but most of the quick ones (see dispatch_time_all).
     * It stands for `weight` calls. */
    void (*timed)(struct call *call, uint64_t elapsed_ns, unsigned weight);
};

void gate_register(enum gate gate, const struct gate_operations *operations);

#define GATE(gate, ...)                                                                            \
    static const struct gate_operations gate##_operations = {__VA_ARGS__};                         \
    AT_LOAD(register_##gate)                                                                       \
    {                                                                                              \
        gate_register(gate, &gate##_operations);                                                   \
    }

/* From any thread. */
void gate_switch_for_all(enum gate gate, bool on);
/* From the client's core. */
void gate_switch(enum gate gate, struct client *client, bool on);

/* Replies with the error and counts a rejection. Always returns false. */
PRINTF_LIKE(2, 3) bool call_refuse(struct call *call, const char *format, ...);
