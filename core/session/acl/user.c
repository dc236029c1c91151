#include "core/session/acl/user.h"

#include <ctype.h>
#include <sha2.h>

#include "core/base/memory.h"

/* Describing a user takes at most three rules for each of its entries, which RULES_MAX allows. */
enum { SHOWN_BYTES_MAX = 1024, RULES_MAX = 4 * ACL_ENTRIES_MAX };

int64_t acl_default_all_channels;

struct acl_user *acl_user_hold(struct acl_user *user)
{
    if (user)
        __atomic_fetch_add(&user->refcount, 1, __ATOMIC_RELAXED);
    return user;
}

static void drop_selectors_from(struct acl_user *user, size_t index)
{
    while (user->selector_count > index)
        acl_selector_free(&user->selectors[--user->selector_count]);
}

void acl_user_release(struct acl_user *user)
{
    if (!user || __atomic_sub_fetch(&user->refcount, 1, __ATOMIC_ACQ_REL) > 0)
        return;
    drop_selectors_from(user, 0);
    acl_entries_free(&user->hashes);
    memory_free(MEMORY_BUFFERS, user->selectors);
    memory_free(MEMORY_BUFFERS, user);
}

/* ---- Passwords */

static struct bytes hash_password(char out[static ACL_HASH_DIGITS + 1], struct bytes password)
{
    SHA256Data((const uint8_t *)password.data, password.length, out);
    return (struct bytes){out, ACL_HASH_DIGITS};
}

bool acl_user_has_password(const struct acl_user *user, struct bytes password)
{
    char hash[ACL_HASH_DIGITS + 1];
    hash_password(hash, password);
    if (!user)
        return false;
    bool matches = user->takes_any_password;
    ACL_EACH (entry, &user->hashes) {
        volatile uint8_t difference = 0;
        for (size_t i = 0; i < ACL_HASH_DIGITS; i++)
            difference |= (uint8_t)(entry->text[i] ^ hash[i]);
        matches |= difference == 0;
    }
    return matches;
}

static bool is_about_password(struct bytes rule)
{
    return rule.length && rule.data[0] && strchr("><#!", rule.data[0]);
}

static bool is_hash(struct bytes text)
{
    for (size_t i = 0; i < text.length; i++)
        if (!isxdigit((unsigned char)text.data[i]) || isupper((unsigned char)text.data[i]))
            return false;
    return text.length == ACL_HASH_DIGITS;
}

static const char *change_passwords(struct acl_user *user, char sign, struct bytes text)
{
    char digits[ACL_HASH_DIGITS + 1];
    struct bytes hash = sign == '>' || sign == '<' ? hash_password(digits, text) : text;
    if (!is_hash(hash))
        return "The password hash must be exactly 64 characters and contain only lowercase "
               "hexadecimal characters";
    if (sign == '<' || sign == '!')
        return acl_entries_remove(&user->hashes, hash, bytes_equal)
                   ? NULL
                   : "The password you are trying to remove from the user does not exist";
    user->takes_any_password = false;
    return acl_entries_add(&user->hashes, hash) ? NULL : ACL_MEMORY_ERROR;
}

static void forget_passwords(struct acl_user *user, bool takes_any)
{
    acl_entries_free(&user->hashes);
    user->takes_any_password = takes_any;
}

/* ---- Rules */

static struct acl_selector fresh_selector(void)
{
    return (struct acl_selector){.has_all_channels = LOAD_RELAXED(acl_default_all_channels)};
}

/* Appends a selector. The array doubles whenever the count reaches a power of two. */
static struct acl_selector *add_selector(struct acl_user *user)
{
    size_t count = user->selector_count;
    struct acl_selector *selectors = user->selectors;
    if (powerof2(count))
        selectors =
            memory_realloc(MEMORY_BUFFERS, selectors, MAX(2 * count, 1) * sizeof *selectors);
    if (!selectors)
        return NULL;
    user->selectors = selectors;
    selectors[count] = fresh_selector();
    return &selectors[user->selector_count++];
}

static bool closes_selector(struct bytes word)
{
    return word.length && word.data[word.length - 1] == ')';
}

/* Adds a selector from `text`, the rules between the parentheses. A rule that ends in a closing
 * parenthesis is refused, because it could not be parsed again after being saved. */
static const char *apply_selector(struct acl_user *user, struct bytes text)
{
    struct acl_selector *selector = add_selector(user);
    const char *fault = selector ? NULL : ACL_MEMORY_ERROR;
    for (const char *at = text.data, *end = at + text.length; !fault && at < end; at++) {
        const char *space = memchr(at, ' ', (size_t)(end - at));
        struct bytes rule = {at, (size_t)((space ? space : end) - at)};
        if (rule.length)
            fault = closes_selector(rule) ? ACL_SYNTAX_ERROR : acl_selector_apply(selector, rule);
        at += rule.length;
    }
    return fault;
}

static void reset(struct acl_user *user)
{
    forget_passwords(user, false);
    user->is_enabled = user->skips_sanitizing = false;
    drop_selectors_from(user, 0);
    user->selectors[user->selector_count++] = fresh_selector();
}

static const char *apply(struct acl_user *user, struct bytes rule)
{
    if (is_about_password(rule))
        return change_passwords(user, rule.data[0], (struct bytes){rule.data + 1, rule.length - 1});
    if (closes_selector(rule) && rule.data[0] == '(')
        return apply_selector(user, (struct bytes){rule.data + 1, rule.length - 2});
    if (bytes_is(rule, "on") || bytes_is(rule, "off"))
        user->is_enabled = bytes_is(rule, "on");
    else if (bytes_is(rule, "nopass") || bytes_is(rule, "resetpass"))
        forget_passwords(user, bytes_is(rule, "nopass"));
    else if (bytes_is(rule, "sanitize-payload") || bytes_is(rule, "skip-sanitize-payload"))
        user->skips_sanitizing = !bytes_is(rule, "sanitize-payload");
    else if (bytes_is(rule, "clearselectors"))
        drop_selectors_from(user, 1);
    else if (bytes_is(rule, "reset"))
        reset(user);
    else if (rule.length)
        return acl_selector_apply(&user->selectors[0], rule);
    return NULL;
}

static bool is_within_limit(const struct acl_user *user)
{
    size_t count = user->hashes.count + user->selector_count - 1;
    for (size_t i = 0; i < user->selector_count; i++)
        count += acl_selector_entry_count(&user->selectors[i]);
    return count <= ACL_ENTRIES_MAX;
}

/* Appends the rule to an error message, redacted from the first password on. This includes a
 * password that was put inside a selector by mistake. */
static void show_rule(struct buffer *out, struct bytes rule)
{
    for (size_t i = 0; i < MIN(rule.length, SHOWN_BYTES_MAX); i++) {
        struct bytes rest = {rule.data + i, rule.length - i};
        buffer_append(out, (struct bytes){rest.data, 1});
        if (is_about_password(rest) && (i == 0 || strchr(" (\"'", rule.data[i - 1]))) {
            buffer_append(out, BYTES("(redacted)"));
            return;
        }
    }
}

struct rule_reader {
    size_t count, next;
    const struct bytes *rules;
    struct buffer joined;
};

/* Returns the next rule, joining the words of a selector that spans several. The result's data is
 * NULL if the selector has no closing parenthesis. */
static struct bytes read_rule(struct rule_reader *reader)
{
    struct bytes word = reader->rules[reader->next++];
    if (!word.length || word.data[0] != '(' || closes_selector(word))
        return word;
    reader->joined.length = 0;
    buffer_append(&reader->joined, word);
    while (reader->next < reader->count) {
        word = reader->rules[reader->next++];
        buffer_append(&reader->joined, BYTES(" "));
        buffer_append(&reader->joined, word);
        if (closes_selector(word))
            return buffer_bytes(&reader->joined);
    }
    return (struct bytes){0};
}

static bool apply_next(struct acl_user *user, struct rule_reader *reader, bool is_for_log,
                       struct buffer *error)
{
    size_t index = reader->next;
    struct bytes rule = read_rule(reader);
    const char *fault = reader->joined.failed ? ACL_MEMORY_ERROR
                        : rule.data           ? apply(user, rule)
                                              : "Unmatched parenthesis in acl selector";
    if (!fault && is_within_limit(user))
        return true;
    fault = fault ? fault : ACL_COUNT_ERROR;
    if (is_for_log) {
        buffer_printf(error, "rule %zu: %s", index + 1, fault);
    } else if (rule.data) {
        buffer_printf(error, "Error in ACL SETUSER modifier '");
        show_rule(error, rule);
        buffer_printf(error, "': %s", fault);
    } else {
        buffer_printf(error, "%s starting at '", fault);
        show_rule(error, reader->rules[index]);
        buffer_printf(error, "'.");
    }
    return false;
}

/* ---- Creating a user */

static bool inherit(struct acl_user *user, const struct acl_user *earlier)
{
    user->identity = earlier->identity;
    user->is_enabled = earlier->is_enabled;
    user->takes_any_password = earlier->takes_any_password;
    user->skips_sanitizing = earlier->skips_sanitizing;
    user->hashes = acl_entries_copy(&earlier->hashes);
    for (size_t i = 0; i < earlier->selector_count; i++)
        if (!add_selector(user) || !acl_selector_copy(&user->selectors[i], &earlier->selectors[i]))
            return false;
    return !user->hashes.records.failed;
}

/* Allocates a user, as a copy of `earlier` if that is given. The default user always has identity
 * 0. */
static struct acl_user *begin(struct bytes name, const struct acl_user *earlier)
{
    static uint64_t last_identity;
    size_t size = roundup(offsetof(struct acl_user, name) + name.length + 1, (size_t)CACHE_LINE);
    struct acl_user *user = memory_alloc_aligned(MEMORY_BUFFERS, size);
    if (!user)
        return NULL;
    memset(user, 0, size);
    user->refcount = 1;
    memcpy(user->name, name.data, name.length);
    if (!bytes_equal(name, ACL_DEFAULT_NAME))
        user->identity = __atomic_add_fetch(&last_identity, 1, __ATOMIC_RELAXED);
    if (earlier ? inherit(user, earlier) : add_selector(user) != NULL)
        return user;
    acl_user_release(user);
    return NULL;
}

static void finish(struct acl_user *user)
{
    for (size_t i = 0; i < user->selector_count; i++) {
        struct acl_selector *selector = &user->selectors[i];
        acl_selector_finish(selector);
        user->is_unrestricted |= selector->starts_from_all_commands && !selector->rules.count &&
                                 selector->has_all_keys && selector->has_all_channels &&
                                 !selector->limits_databases;
    }
}

/* Counts the rules, including those inside selectors. The count is limited because every rule
 * searches the user's entries, even a rule that adds none. */
static size_t count_rules(size_t count, const struct bytes *rules)
{
    size_t total = count;
    for (size_t i = 0; i < count; i++)
        for (size_t at = 0; at < rules[i].length; at++)
            total += rules[i].data[at] == ' ';
    return total;
}

static struct acl_user *refuse(struct buffer *error, const char *fault)
{
    buffer_append(error, bytes_of(fault));
    return NULL;
}

struct acl_user *acl_user_make(struct bytes name, const struct acl_user *earlier, size_t count,
                               const struct bytes *rules, bool is_for_log, struct buffer *error)
{
    if (!acl_is_one_word(name))
        return refuse(error, "Usernames can't contain spaces or null characters");
    if (!name.length || name.length > ACL_TEXT_BYTES_MAX)
        return refuse(error, "Usernames must have from 1 to 4096 bytes");
    if (count_rules(count, rules) > RULES_MAX)
        return refuse(error, "A user can be given at most 40000 rules at once");
    struct acl_user *user = begin(name, earlier);
    if (!user)
        return refuse(error, ACL_MEMORY_ERROR);
    struct rule_reader reader = {.count = count, .next = 0, .rules = rules};
    bool is_ok = true;
    while (is_ok && reader.next < count)
        is_ok = apply_next(user, &reader, is_for_log, error);
    buffer_free(&reader.joined);
    if (is_ok)
        finish(user);
    else
        acl_user_release(user);
    return is_ok ? user : NULL;
}

struct acl_user *acl_user_make_default(const struct acl_user *earlier, struct bytes password,
                                       struct buffer *error)
{
    char hash_rule[1 + ACL_HASH_DIGITS + 1] = "#";
    hash_password(hash_rule + 1, password);
    const struct bytes rules[] = {
        BYTES("nopass"),      password.length ? bytes_of(hash_rule) : BYTES(""),
        BYTES("on"),          BYTES("allkeys"),
        BYTES("allchannels"), BYTES("allcommands")};
    return acl_user_make(ACL_DEFAULT_NAME, earlier, earlier ? 2 : ARRAY_COUNT(rules), rules, true,
                         error);
}

/* ---- Formatting a user as rules */

void acl_user_flags(const struct acl_user *user, const char *flags[static 4])
{
    *flags++ = user->is_enabled ? "on" : "off";
    if (user->takes_any_password)
        *flags++ = "nopass";
    *flags++ = user->skips_sanitizing ? "skip-sanitize-payload" : "sanitize-payload";
    *flags = NULL;
}

static void describe_selector(struct buffer *out, const struct acl_selector *selector)
{
    acl_selector_describe_keys(out, selector);
    if (!selector->has_all_channels)
        buffer_append(out, BYTES(" resetchannels"));
    acl_selector_describe_channels(out, selector);
    acl_selector_describe_databases(out, selector);
    acl_selector_describe_commands(out, selector);
}

void acl_user_describe(struct buffer *out, const struct acl_user *user)
{
    const char *flags[4];
    acl_user_flags(user, flags);
    buffer_append(out, bytes_of(user->name));
    for (size_t i = 0; flags[i]; i++)
        buffer_printf(out, " %s", flags[i]);
    ACL_EACH (hash, &user->hashes)
        buffer_printf(out, " #%.*s", hash->length, hash->text);
    describe_selector(out, &user->selectors[0]);
    for (size_t i = 1; i < user->selector_count; i++) {
        buffer_append(out, BYTES(" "));
        size_t first_space = out->length;
        describe_selector(out, &user->selectors[i]);
        if (!out->failed)
            out->data[first_space] = '(';
        buffer_append(out, BYTES(")"));
    }
}
