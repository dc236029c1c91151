/* Logs a change to many members of one key as a few commands, `head [count] word ...`. The words
 * are copied, so the members may go meanwhile. It does nothing while no log is kept. */
#pragma once

#include "core/engine/command/call.h"

enum { LOG_BATCH_HEAD_MAX = 5, LOG_BATCH_WORDS_MAX = 128 };

struct log_batch {
    struct call *call; /* NULL for the server's own doing */
    const struct key *key;
    size_t head_count, word_count;
    size_t words_per_member; /* if not 0, the count of members follows the head */
    struct buffer text;
    struct bytes argv[LOG_BATCH_HEAD_MAX + 1 + LOG_BATCH_WORDS_MAX];
};

/* The head starts as the verb and the key. */
void log_batch_begin(struct log_batch *batch, struct call *call, const struct key *key,
                     struct bytes verb);
/* The word is not copied. */
void log_batch_extend_head(struct log_batch *batch, struct bytes word);
void log_batch_add(struct log_batch *batch, struct bytes word);
/* Logs what is left, if anything. */
void log_batch_end(struct log_batch *batch);
