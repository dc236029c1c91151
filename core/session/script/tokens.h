/* A tokenizer for Lua 5.1 source. It accepts any bytes, and reports no syntax errors. */
#pragma once

#include "core/base/bytes.h"

enum token_kind { TOKEN_END, TOKEN_NAME, TOKEN_KEYWORD, TOKEN_NUMBER, TOKEN_STRING, TOKEN_SYMBOL };

struct token {
    struct bytes text; /* a string token includes its quotes or brackets */
    enum token_kind kind;
    int span;     /* distance to the next token or, from an opening bracket, past the closing one */
    uint8_t role; /* for the caller's use; initially 0 */
};

enum { TOKEN_MARGIN = 8 };

/* Returns an array of tokens, padded on both sides with TOKEN_MARGIN tokens of kind TOKEN_END.
 * Returns NULL if there are more than `most` tokens or memory runs out. */
MUST_CHECK struct token *tokens_read(struct bytes source, size_t most);
void tokens_free(struct token *first);

static inline bool token_is(const struct token *token, const char *text)
{
    return bytes_equal(token->text, bytes_of(text));
}
