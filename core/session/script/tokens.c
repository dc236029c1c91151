#include "core/session/script/tokens.h"

#include <ctype.h>

#include "core/base/memory.h"

enum { NESTING_MAX = 256 }; /* the Lua compiler allows 200 */

static const char *const keywords[] = {
    "and",   "break", "do",  "else", "elseif", "end",    "false", "for",  "function", "if",   "in",
    "local", "nil",   "not", "or",   "repeat", "return", "then",  "true", "until",    "while"};

struct scanner {
    const char *at, *end;
};

static char peek(const struct scanner *scanner, size_t ahead)
{
    return (size_t)(scanner->end - scanner->at) > ahead ? scanner->at[ahead] : '\0';
}

static bool is_name_letter(char letter)
{
    return isalnum((unsigned char)letter) || letter == '_';
}

/* Returns the length of the long bracket, such as "[==[" or "]]", at the current position, or 0. */
static size_t long_bracket(const struct scanner *scanner, char bracket)
{
    if (peek(scanner, 0) != bracket)
        return 0;
    size_t length = 1;
    while (peek(scanner, length) == '=')
        length++;
    return peek(scanner, length) == bracket ? length + 1 : 0;
}

static bool skip_long_string(struct scanner *scanner)
{
    size_t length = long_bracket(scanner, '[');
    if (!length)
        return false;
    scanner->at += length;
    while (scanner->at < scanner->end && long_bracket(scanner, ']') != length)
        scanner->at++;
    scanner->at += long_bracket(scanner, ']');
    return true;
}

static void skip_blanks_and_comments(struct scanner *scanner)
{
    for (;;) {
        while (isspace((unsigned char)peek(scanner, 0)))
            scanner->at++;
        if (peek(scanner, 0) != '-' || peek(scanner, 1) != '-')
            return;
        scanner->at += 2;
        if (!skip_long_string(scanner))
            while (scanner->at < scanner->end && *scanner->at != '\n' && *scanner->at != '\r')
                scanner->at++;
    }
}

static void skip_number(struct scanner *scanner)
{
    while (isdigit((unsigned char)peek(scanner, 0)) || peek(scanner, 0) == '.')
        scanner->at++;
    if (tolower((unsigned char)peek(scanner, 0)) == 'e')
        scanner->at += peek(scanner, 1) == '+' || peek(scanner, 1) == '-' ? 2 : 1;
    while (is_name_letter(peek(scanner, 0)))
        scanner->at++;
}

static void skip_quoted(struct scanner *scanner)
{
    char quote = *scanner->at++;
    while (scanner->end - scanner->at > 1 && *scanner->at != quote)
        scanner->at += *scanner->at == '\\' ? 2 : 1;
    scanner->at += scanner->at < scanner->end;
}

static enum token_kind skip_token(struct scanner *scanner)
{
    char first = peek(scanner, 0), second = peek(scanner, 1);
    if (isdigit((unsigned char)first) || (first == '.' && isdigit((unsigned char)second))) {
        skip_number(scanner);
        return TOKEN_NUMBER;
    }
    if (is_name_letter(first)) {
        while (is_name_letter(peek(scanner, 0)))
            scanner->at++;
        return TOKEN_NAME;
    }
    if (first == '"' || first == '\'') {
        skip_quoted(scanner);
        return TOKEN_STRING;
    }
    if (skip_long_string(scanner))
        return TOKEN_STRING;
    if (first == '.' && second == '.')
        scanner->at += peek(scanner, 2) == '.' ? 3 : 2;
    else
        scanner->at += second == '=' && strchr("=~<>", first) ? 2 : 1;
    return TOKEN_SYMBOL;
}

static struct token read_token(struct scanner *scanner)
{
    const char *start = scanner->at;
    enum token_kind kind = skip_token(scanner);
    struct token token = {.text = {start, (size_t)(scanner->at - start)}, .kind = kind, .span = 1};
    for (size_t i = 0; kind == TOKEN_NAME && i < ARRAY_COUNT(keywords); i++)
        if (token_is(&token, keywords[i]))
            token.kind = TOKEN_KEYWORD;
    return token;
}

static bool fill(struct token *first, struct bytes source, size_t most)
{
    struct scanner scanner = {.at = source.data, .end = source.data + source.length};
    struct token *open[NESTING_MAX], *token = first;
    size_t depth = 0;
    for (; skip_blanks_and_comments(&scanner), scanner.at < scanner.end; token++) {
        if (token == first + most || depth == NESTING_MAX)
            return false;
        *token = read_token(&scanner);
        if (token->kind == TOKEN_SYMBOL && strchr("([{", *token->text.data)) {
            open[depth++] = token;
        } else if (token->kind == TOKEN_SYMBOL && strchr(")]}", *token->text.data) && depth) {
            depth--;
            open[depth]->span = (int)(token + 1 - open[depth]);
        }
    }
    for (int i = 0; i < TOKEN_MARGIN; i++)
        token[i] = first[-1 - i] = (struct token){.text = BYTES(""), .kind = TOKEN_END, .span = 1};
    return true;
}

struct token *tokens_read(struct bytes source, size_t most)
{
    most = MIN(most, source.length);
    struct token *tokens = memory_alloc(MEMORY_BUFFERS, (most + 2 * TOKEN_MARGIN) * sizeof *tokens);
    if (tokens && fill(tokens + TOKEN_MARGIN, source, most))
        return tokens + TOKEN_MARGIN;
    memory_free(MEMORY_BUFFERS, tokens);
    return NULL;
}

void tokens_free(struct token *first)
{
    memory_free(MEMORY_BUFFERS, first - TOKEN_MARGIN);
}
