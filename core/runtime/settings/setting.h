/* Settings. A module declares its own in a table beside the variables that they fill; the config
 * file, the command line, CONFIG and the reference all work from those tables.
 *
 *     static int64_t timeout_s;
 *     static const struct setting settings[] = {
 *         {.name = "timeout", .type = SETTING_INTEGER, .number = &timeout_s, .initial = "0",
 *          .max = INT32_MAX,
 *          .help = "Seconds after which an idle client is closed; 0 for never."},
 *     };
 *     REGISTER_SETTINGS(settings)
 *
 * Any thread may read a number, with LOAD_RELAXED if it can change. A text that can change is
 * read between settings_lock and settings_unlock. */
#pragma once

#include "core/base/buffer.h"

enum setting_type {
    SETTING_BOOLEAN, /* yes or no, into `number` */
    SETTING_INTEGER, /* within min .. max, into `number` */
    SETTING_BYTES,   /* the same, with Redis's units: 1k, 1kb, 1m, 1mb, 1g, 1gb */
    SETTING_CHOICE,  /* the index within `choices`, into `number` */
    SETTING_TEXT,    /* into `text`, which is never NULL */
    SETTING_CUSTOM,  /* through `parse` and `format` */
};

enum setting_flag {
    SETTING_AT_START = 1 << 0,     /* cannot change once the server runs */
    SETTING_PROTECTED = 1 << 1,    /* clients cannot change it by default */
    SETTING_SECRET = 1 << 2,       /* never appears in a log */
    SETTING_WORDS = 1 << 3,        /* a line may give several words; they are joined by spaces */
    SETTING_REPEATS = 1 << 4,      /* several lines add up; they are joined by `separator` */
    SETTING_MAY_BE_SHARE = 1 << 5, /* of bytes: also a percentage of the memory that we may use */
    /* Only for the file, where each line stands alone. `parse` gets a line's words, still quoted;
     * a lone "" forgets the lines so far. `format` gives lines without the name, each ended. */
    SETTING_DIRECTIVE = 1 << 6,
    SETTING_IRREVERSIBLE = 1 << 7, /* setting the old value again does not undo it: it goes last */
    /* A bad value in the file is forgiven if a later line or an argument replaces it. */
    SETTING_LAST_COUNTS = 1 << 8,
};

enum { SETTINGS_MAX = 512 };

struct setting {
    const char *name;
    enum setting_type type;
    unsigned flags;
    const char *alias; /* an older Redis name for it, or NULL */
    const char *initial;
    const char *help;
    const char *separator;
    int64_t *number;
    char **text;
    int64_t min, max;
    const char *const *choices; /* ends with NULL */
    /* SETTING_CUSTOM stores the value here; for SETTING_TEXT it is an optional check. Returns NULL,
     * or a static text that says what is wrong, and has then changed nothing. */
    const char *(*parse)(struct bytes value);
    void (*format)(struct buffer *out);
    /* Optional: called after each change, the initial value included. */
    void (*changed)(void);
};

void settings_register(const struct setting *table, size_t count);

#define REGISTER_SETTINGS(table)                                                                   \
    AT_LOAD(register_##table)                                                                      \
    {                                                                                              \
        settings_register(table, ARRAY_COUNT(table));                                              \
    }

/* Gives every setting its initial value. The program's first call. */
void settings_reset(void);

/* In any case; NULL if unknown. */
const struct setting *setting_find(struct bytes name);
/* In order of name; NULL past the last. */
const struct setting *setting_at(size_t index);
size_t setting_index(const struct setting *setting);

/* Whether the flags allow the change is the caller's question. Both take the lock themselves, and
 * hold it during `parse`, `format` and `changed`. */
MUST_CHECK bool setting_set(const struct setting *setting, struct bytes value,
                            struct buffer *error);
void setting_format(const struct setting *setting, struct buffer *out);

/* Changes all of them or none. `words` are names, each known and given once, and values in turn. A
 * failure sets `error`, and `blamed` to the index of a name. */
MUST_CHECK bool settings_change(size_t word_count, const struct bytes *words, struct buffer *error,
                                size_t *blamed);

/* Recursive, and held only for moments. */
void settings_lock(void);
void settings_unlock(void);
