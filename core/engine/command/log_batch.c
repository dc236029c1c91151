#include "core/engine/command/log_batch.h"

#include "core/base/number.h"
#include "core/store/keyspace/lockset.h"

void log_batch_begin(struct log_batch *batch, struct call *call, const struct key *key,
                     struct bytes verb)
{
    batch->call = call;
    batch->key = key;
    batch->head_count = batch->word_count = batch->words_per_member = 0;
    batch->text = (struct buffer){0};
    log_batch_extend_head(batch, verb);
    log_batch_extend_head(batch, key->name);
}

void log_batch_extend_head(struct log_batch *batch, struct bytes word)
{
    assert(batch->head_count < LOG_BATCH_HEAD_MAX && batch->word_count == 0);
    batch->argv[batch->head_count++] = word;
}

static struct bytes *words_of(struct log_batch *batch)
{
    return batch->argv + batch->head_count + (batch->words_per_member > 0);
}

void log_batch_add(struct log_batch *batch, struct bytes word)
{
    if (!change_is_logged())
        return;
    buffer_append(&batch->text, word);
    words_of(batch)[batch->word_count++].length = word.length;
    if (batch->word_count == LOG_BATCH_WORDS_MAX)
        log_batch_end(batch);
}

static void log_words(struct log_batch *batch)
{
    char count[INTEGER_TEXT_MAX];
    struct bytes *words = words_of(batch);
    for (size_t i = 0, offset = 0; i < batch->word_count; offset += words[i++].length)
        words[i].data = batch->text.data + offset;
    if (batch->words_per_member > 0)
        words[-1] = format_integer(count, (int64_t)(batch->word_count / batch->words_per_member));
    size_t argc = (size_t)(words - batch->argv) + batch->word_count;
    if (batch->call)
        call_log(batch->call, argc, batch->argv);
    else
        change_log_on(batch->key, argc, batch->argv);
}

void log_batch_end(struct log_batch *batch)
{
    if (batch->word_count == 0)
        return;
    if (batch->text.failed)
        batch->key->shard->holder->record.text.failed = true;
    else
        log_words(batch);
    batch->word_count = 0;
    buffer_free(&batch->text);
}
