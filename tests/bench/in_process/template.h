/* A request with places for keys and values. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/random.h"

enum { TEMPLATE_WORDS_MAX = 256 };

struct template
{
    size_t count;
    struct bytes words[TEMPLATE_WORDS_MAX];
};

/* Spaces part the words, and the text must last. False if it has no word, or too
 * many. */
MUST_CHECK bool template_read(struct template *template, const char *text);
void template_put(struct buffer *out, const struct template *template, uint64_t key,
                  uint64_t other);

/* Records where the keys are in requests that template_put has written. */
void template_find_keys(struct bytes requests, struct buffer *offsets);
/* Replaces each of those keys with a random one, in place. */
void template_change_keys(char *requests, const struct buffer *offsets, struct random *random,
                          uint64_t key_count);
