/* The tokens of a Lua 5.1 source that is known to compile. */
#pragma once

#include "core/base/bytes.h"

enum token_kind { TOKEN_END, TOKEN_NAME, TOKEN_KEYWORD, TOKEN_NUMBER, TOKEN_STRING, TOKEN_SYMBOL };

struct token {
    struct bytes text; /* a string's has its quotes or brackets */
    enum token_kind kind;
    int span;     /* to the token after it or, for an opening bracket, after its partner */
    uint8_t role; /* the user's; 0 at first */
};

enum { TOKEN_MARGIN = 8 };

/* Returns the first of the tokens, which have TOKEN_MARGIN of TOKEN_END on either side. NULL if
 * there are more than `most`, or memory has run out. */
MUST_CHECK struct token *tokens_read(struct bytes source, size_t most);
void tokens_free(struct token *first);

static inline bool token_is(const struct token *token, const char *text)
{
    return bytes_equal(token->text, bytes_of(text));
}
