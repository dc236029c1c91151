/* The commands of a transaction, copied one after another into a single buffer:
 *
 *     struct queued   argv[argc]   hashes[argc]   the arguments' bytes   padding
 *
 * The buffer moves as it grows, so argv gets its pointers only when a command is taken out. All
 * zero is an empty queue. */
#pragma once

#include "core/engine/command/call.h"

struct command_queue {
    struct buffer records;
    uint32_t count;
    uint32_t any_flags, missing_flags; /* that some command has, and that some command lacks */
    uint32_t categories;
    size_t write_bytes; /* of the requests that may need memory */
};

/* Whether a client's transaction may hold that many bytes. */
bool queue_may_hold(const struct client *client, size_t bytes);

/* False if the call is more than the queue may or can hold. */
MUST_CHECK bool queue_add(struct command_queue *queue, const struct call *call);
/* Points `call` at the command at `*offset`, which starts at 0, and steps on. False at the end. */
bool queue_next(const struct command_queue *queue, size_t *offset, struct call *call);
void queue_free(struct command_queue *queue);
