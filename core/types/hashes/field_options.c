#include "core/types/hashes/field_options.h"

#include "core/types/hashes/hash.h"

enum { SHOWN_MAX = 128 };

static bool refuse_unknown(struct call *call, size_t argument)
{
    return call_error(call, "ERR unknown argument: %.*s",
                      BYTES_SHOWN(call->argv[argument], SHOWN_MAX));
}

static bool read_deadline(struct call *call, size_t argument, enum deadline_form form,
                          struct field_options *options)
{
    int64_t amount;
    if (!call_integer(call, argument, &amount))
        return false;
    if (amount < 0)
        return call_error(call, "ERR invalid expire time, must be >= 0");
    options->time = TIME_GIVEN;
    return call_deadline(call, argument, form, false, &options->deadline_ms) &&
           (options->deadline_ms <= HASH_DEADLINE_MAX_MS ||
            call_error(call, "ERR invalid expire time in '%s' command", call->command->name));
}

/* `at` points to the word FIELDS on entry, and to the list's last word on return. */
static bool read_list(struct call *call, size_t *at, size_t words_per_field, const char *bad_count,
                      struct field_options *options)
{
    int64_t count;
    if (options->first)
        return call_error(call, "ERR FIELDS keyword specified multiple times");
    if (*at + 2 >= call->argc)
        return call_error(call, "ERR FIELDS requires at least numfields and one field argument");
    if (!call_integer_within(call, *at + 1, 1, INT32_MAX, bad_count, &count))
        return false;
    options->first = *at + 2;
    options->count = (size_t)count;
    *at += 1 + options->count * words_per_field;
    return *at < call->argc || call_error(call, "ERR wrong number of arguments");
}

static bool has_list(struct call *call, const struct field_options *options)
{
    return options->first || call_error(call, "ERR missing FIELDS argument");
}

bool field_options_plain(struct call *call, struct field_options *options)
{
    int64_t count;
    *options = (struct field_options){.first = 4, .count = call->argc - 4};
    if (!call_option_is(call, 2, "fields"))
        return call_error(call,
                          "ERR Mandatory argument FIELDS is missing or not at the right position");
    return call_integer_within(call, 3, 1, INT64_MAX,
                               "ERR Number of fields must be a positive integer", &count) &&
           ((size_t)count == options->count ||
            call_error(call, "ERR The `numfields` parameter must match the number of arguments"));
}

static enum field_condition condition_of(struct bytes word)
{
    return bytes_is(word, "nx")   ? FIELD_IF_PERSISTENT
           : bytes_is(word, "xx") ? FIELD_IF_TIMED
           : bytes_is(word, "gt") ? FIELD_IF_LATER
           : bytes_is(word, "lt") ? FIELD_IF_EARLIER
                                  : FIELD_ALWAYS;
}

bool field_options_of_expire(struct call *call, enum deadline_form form,
                             struct field_options *options)
{
    *options = (struct field_options){0};
    if (!read_deadline(call, 2, form, options))
        return false;
    bool has_conflict = false;
    for (size_t i = 3; i < call->argc; i++) {
        enum field_condition condition = condition_of(call->argv[i]);
        if (condition) {
            has_conflict |= options->condition && options->condition != condition;
            options->condition = condition;
        } else if (!call_option_is(call, i, "fields")) {
            return refuse_unknown(call, i);
        } else if (!read_list(call, &i, 1, "ERR Parameter `numFields` should be greater than 0",
                              options)) {
            return false;
        }
    }
    return has_list(call, options) &&
           (!has_conflict || call_error(call, "ERR Multiple condition flags specified"));
}

/* On return, `at` points to the option's last word. */
static bool read_time(struct call *call, size_t *at, bool sets, struct field_options *options)
{
    enum deadline_form form = deadline_form_of(call->argv[*at]);
    if (!form && !call_option_is(call, *at, sets ? "keepttl" : "persist"))
        return refuse_unknown(call, *at);
    if (options->time != TIME_ABSENT)
        return call_error(call,
                          "ERR Only one of EX, PX, EXAT, PXAT or %s arguments can be specified",
                          sets ? "KEEPTTL" : "PERSIST");
    options->time = sets ? TIME_KEEP : TIME_PERSIST;
    if (form && ++*at == call->argc)
        return call_error(call, "ERR missing expire time");
    return !form || read_deadline(call, *at, form, options);
}

/* NX and XX come from Valkey, and so does the error. */
static bool read_key_condition(struct call *call, size_t at, struct field_options *options)
{
    bool is_nx = call_option_is(call, at, "nx");
    if (options->key_condition == (is_nx ? KEY_IF_PRESENT : KEY_IF_ABSENT))
        return call_syntax_error(call);
    options->key_condition = is_nx ? KEY_IF_ABSENT : KEY_IF_PRESENT;
    return true;
}

static bool read_access_options(struct call *call, bool sets, struct field_options *options)
{
    *options = (struct field_options){0};
    for (size_t i = 2; i < call->argc; i++) {
        if (call_option_is(call, i, "fields")) {
            if (!read_list(call, &i, sets ? 2 : 1, "ERR invalid number of fields", options))
                return false;
        } else if (sets && (call_option_is(call, i, "fnx") || call_option_is(call, i, "fxx"))) {
            if (options->condition)
                return call_error(call, "ERR Only one of FXX or FNX arguments can be specified");
            options->condition = call_option_is(call, i, "fnx") ? FIELD_IF_NONE : FIELD_IF_ALL;
        } else if (sets && (call_option_is(call, i, "nx") || call_option_is(call, i, "xx"))) {
            if (!read_key_condition(call, i, options))
                return false;
        } else if (!read_time(call, &i, sets, options)) {
            return false;
        }
    }
    return has_list(call, options);
}

bool field_options_of_getex(struct call *call, struct field_options *options)
{
    return read_access_options(call, false, options);
}

bool field_options_of_setex(struct call *call, struct field_options *options)
{
    return read_access_options(call, true, options);
}
