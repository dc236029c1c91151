/* Logs a change to many members of one key as a few commands of the form `head [count] word ...`.
 * The words are copied, so the members may be freed meanwhile. It does nothing while changes are
 * not being logged. */
#pragma once

#include "core/engine/command/call.h"

enum { LOG_BATCH_HEAD_MAX = 5, LOG_BATCH_WORDS_MAX = 128 };

struct log_batch {
    struct call *call; /* NULL for a change that no command made */
    const struct key *key;
    size_t head_count, word_count;
    size_t words_per_member; /* if not 0, the count of members follows the head */
    struct buffer text;
    struct bytes argv[LOG_BATCH_HEAD_MAX + 1 + LOG_BATCH_WORDS_MAX];
};

/* Begins a batch whose head is the verb and the key's name. */
void log_batch_begin(struct log_batch *batch, struct call *call, const struct key *key,
                     struct bytes verb);
/* Appends a word to the head. The word is not copied. */
void log_batch_extend_head(struct log_batch *batch, struct bytes word);
void log_batch_add(struct log_batch *batch, struct bytes word);
/* Logs the words that remain, if any. */
void log_batch_end(struct log_batch *batch);
