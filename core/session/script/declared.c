/* The analysis is conservative: it reads tokens, ignores scopes, and rejects anything that it does
 * not understand. A script passes if all of these conditions hold:
 *
 *   - It calls commands only as redis.call(...) or redis.pcall(...). It uses `redis` only to select
 *     a field, and names nothing through which it could obtain an alias of `redis`.
 *   - It only indexes, counts, unpacks or iterates over KEYS, so KEYS is never modified.
 *   - Each command name is a literal, and the command's keys are at fixed positions. Each key
 *     argument is KEYS[...], or a variable whose every binding and assignment in the source is to
 *     KEYS[...]. A final unpack(KEYS) counts as any number of keys. */
#include "core/session/script/declared.h"

#include "core/engine/command/command.h"
#include "core/session/script/tokens.h"

enum { TOKENS_MAX = 8192, ARGUMENTS_MAX = 64 };

/* How the source uses a name token. */
enum role { ROLE_READ, ROLE_FIELD, ROLE_BOUND, ROLE_BOUND_TO_KEY };

static bool is_among(const struct token *token, const char *const *texts)
{
    while (*texts && !token_is(token, *texts))
        texts++;
    return *texts;
}

#define IS_AMONG(token, ...) is_among(token, (const char *const[]){__VA_ARGS__, NULL})

/* Skips the index and call suffixes that follow a name or a parenthesized expression. */
static const struct token *skip_suffixes(const struct token *token)
{
    for (;;) {
        if (IS_AMONG(token, ".", ":"))
            token += 2;
        else if (token->kind == TOKEN_STRING || IS_AMONG(token, "[", "(", "{"))
            token += token->span;
        else
            return token;
    }
}

/* Returns whether the expression that ends before `next` may be the target of an assignment. */
static bool precedes_assignment(const struct token *next)
{
    while (token_is(next, ",") && (next[1].kind == TOKEN_NAME || token_is(next + 1, "(")))
        next = skip_suffixes(next + 1 + next[1].span);
    return token_is(next, "=");
}

/* Returns the token after KEYS[...], or NULL if KEYS[...] does not start at `token`. */
static const struct token *skip_key(const struct token *token)
{
    return token_is(token, "KEYS") && token_is(token + 1, "[") ? token + 1 + token[1].span : NULL;
}

static bool ends_expression(const struct token *next)
{
    return next->kind == TOKEN_KEYWORD
               ? !IS_AMONG(next, "and", "or")
               : next->kind == TOKEN_END || next->kind == TOKEN_NAME || IS_AMONG(next, ",", ";");
}

/* Returns whether the tokens are `function(KEYS)` for the given function, as in unpack(KEYS). */
static bool is_applied_to_keys(const struct token *token, const char *function)
{
    return token_is(token, function) && !IS_AMONG(token - 1, ".", ":") &&
           token_is(token + 1, "(") && token_is(token + 2, "KEYS") && token_is(token + 3, ")");
}

static bool is_loop_over_keys(const struct token *in)
{
    return token_is(in, "in") && token_is(in + 5, "do") &&
           (is_applied_to_keys(in + 1, "ipairs") || is_applied_to_keys(in + 1, "pairs"));
}

/* ---- Finding where names are bound */

/* Marks a comma-separated list of names as bound, and returns the token after the list. */
static struct token *bind_names(struct token *name)
{
    for (; name->kind == TOKEN_NAME; name += 2) {
        name->role = ROLE_BOUND;
        if (!token_is(name + 1, ","))
            return name + 1;
    }
    return name;
}

static void bind_locals(struct token *name)
{
    const struct token *end = bind_names(name), *before_value = token_is(end, "=") ? end : NULL;
    for (; before_value && name < end; name += 2) {
        const struct token *next = skip_key(before_value + 1);
        if (!next || !ends_expression(next))
            return;
        name->role = ROLE_BOUND_TO_KEY;
        before_value = token_is(next, ",") ? next : NULL;
    }
}

static void bind_function(struct token *token)
{
    if (token->kind == TOKEN_NAME)
        token->role = ROLE_BOUND;
    while (token->kind != TOKEN_END && !token_is(token, "("))
        token++;
    bind_names(token + 1);
}

static void assign_roles(struct token *first)
{
    for (struct token *token = first; token->kind != TOKEN_END; token++) {
        if (token_is(token, "local")) {
            bind_locals(token + 1);
        } else if (token_is(token, "function")) {
            bind_function(token + 1);
        } else if (token_is(token, "for")) {
            if (bind_names(token + 1) == token + 4 && is_loop_over_keys(token + 4))
                token[3].role = ROLE_BOUND_TO_KEY;
        } else if (token->kind == TOKEN_NAME && IS_AMONG(token - 1, ".", ":")) {
            token->role = ROLE_FIELD;
        } else if (token->kind == TOKEN_NAME && token->role == ROLE_READ &&
                   precedes_assignment(token + 1)) {
            token->role = ROLE_BOUND;
        }
    }
}

/* Returns whether every binding of the name is to a key. Outside its scope the name is a global,
 * and reading that is an error unless Lua predefines it. */
static bool always_holds_key(const struct token *first, const struct token *name)
{
    bool is_bound = false;
    for (const struct token *token = first; token->kind != TOKEN_END; token++) {
        if (token->role >= ROLE_BOUND && bytes_equal(token->text, name->text)) {
            if (token->role != ROLE_BOUND_TO_KEY)
                return false;
            is_bound = true;
        }
    }
    return is_bound && !IS_AMONG(name, "_VERSION", "self", "arg");
}

/* ---- Checking a command call */

struct arguments {
    size_t count;
    /* The last element points past the closing parenthesis. */
    const struct token *starts[ARGUMENTS_MAX + 1];
    struct bytes literals[ARGUMENTS_MAX];
    bool last_may_be_many, last_is_all_keys;
};

static bool read_arguments(const struct token *open, struct arguments *arguments)
{
    const struct token *close = open + open->span - 1;
    arguments->count = 0;
    arguments->starts[0] = open + 1;
    for (const struct token *token = open + 1; token <= close; token += token->span) {
        if (token_is(token, "function") || arguments->count == ARGUMENTS_MAX)
            return false;
        if (token != close && !token_is(token, ","))
            continue;
        bool is_literal = token == arguments->starts[arguments->count] + 1 &&
                          token[-1].kind == TOKEN_STRING && *token[-1].text.data != '[';
        arguments->literals[arguments->count] =
            is_literal ? (struct bytes){token[-1].text.data + 1, token[-1].text.length - 2}
                       : BYTES("");
        arguments->starts[++arguments->count] = token + 1;
    }
    if (arguments->count == 0)
        return false;
    const struct token *last = arguments->starts[arguments->count - 1];
    arguments->last_is_all_keys = last + 4 == close && is_applied_to_keys(last, "unpack");
    arguments->last_may_be_many = IS_AMONG(close - 1, ")", "}", "...") ||
                                  (close[-1].kind == TOKEN_STRING && close - 1 != last);
    return true;
}

static bool is_key(const struct token *first, const struct arguments *arguments, size_t index)
{
    if (index + 1 >= arguments->count && arguments->last_may_be_many)
        return arguments->last_is_all_keys;
    if (index >= arguments->count)
        return true; /* the call fails for its arity */
    const struct token *start = arguments->starts[index], *end = arguments->starts[index + 1] - 1;
    if (start + 1 == end)
        return start->kind == TOKEN_NAME && always_holds_key(first, start);
    return skip_key(start) == end;
}

static bool range_holds_keys(const struct token *first, const struct arguments *arguments,
                             const struct key_range *range)
{
    if (range->is_counted)
        return false;
    /* If the argument count is unknown, one position beyond the known arguments represents all the
     * further ones. */
    int64_t last = range->last >= 0              ? range->last
                   : arguments->last_may_be_many ? (int64_t)arguments->count + range->step
                                                 : (int64_t)arguments->count + range->last;
    for (int64_t index = range->first; index <= last; index += range->step)
        if (!is_key(first, arguments, (size_t)index))
            return false;
    return true;
}

static bool call_uses_only_keys(const struct token *first, const struct token *open)
{
    struct arguments arguments;
    if (!token_is(open, "(") || !read_arguments(open, &arguments))
        return false;
    const struct command *command = command_find(arguments.count, arguments.literals);
    if (!command || command->first_subcommand || command->more_locks ||
        command->flags & (CMD_ALL_SHARDS | CMD_ANY_SHARD) ||
        (command->more_keys && !(command->keys[0].use & KEY_VARIES)))
        return false;
    for (size_t i = 0; i < KEY_RANGES_MAX && command->keys[i].step; i++)
        if (!range_holds_keys(first, &arguments, &command->keys[i]))
            return false;
    return true;
}

static bool leaves_keys_alone(const struct token *keys)
{
    if (token_is(keys + 1, "["))
        return !precedes_assignment(skip_key(keys));
    return token_is(keys - 1, "#") || is_applied_to_keys(keys - 2, "unpack") ||
           is_loop_over_keys(keys - 3);
}

static bool is_harmless(const struct token *first, const struct token *token)
{
    if (token->kind != TOKEN_NAME || token->role == ROLE_FIELD)
        return true;
    if (IS_AMONG(token, "_G", "load", "loadstring"))
        return false;
    if (token->role != ROLE_READ)
        return !IS_AMONG(token, "redis", "server", "KEYS", "unpack", "ipairs", "pairs");
    if (IS_AMONG(token, "redis", "server"))
        return token_is(token + 1, ".") &&
               (!IS_AMONG(token + 2, "call", "pcall") || call_uses_only_keys(first, token + 3));
    return !token_is(token, "KEYS") || leaves_keys_alone(token);
}

bool script_uses_only_declared_keys(struct bytes source)
{
    struct token *first = tokens_read(source, TOKENS_MAX);
    if (!first)
        return false;
    assign_roles(first);
    const struct token *token = first;
    while (token->kind != TOKEN_END && is_harmless(first, token))
        token++;
    bool uses_only_keys = token->kind == TOKEN_END;
    tokens_free(first);
    return uses_only_keys;
}
