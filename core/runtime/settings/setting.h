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
    SETTING_BYTES,   /* an integer with Redis's units: 1k, 1kb, 1m, 1mb, 1g, 1gb */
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
    SETTING_MAY_BE_SHARE = 1 << 5, /* a size may also be a percentage of the allowed memory */
    /* The setting appears only in the config file, where each line stands alone. `parse` gets a
     * line's words, still quoted, and a lone "" discards the earlier lines. `format` writes the
     * lines without the name, each with its newline. */
    SETTING_DIRECTIVE = 1 << 6,
    SETTING_IRREVERSIBLE = 1 << 7, /* the old value cannot be restored, so it is applied last */
    /* A bad value in the file is forgiven if a later line or an argument replaces it. */
    SETTING_LAST_COUNTS = 1 << 8,
    /* A setting of Redis or Valkey that is stored but has no effect. Help texts leave it out. */
    SETTING_IGNORED = 1 << 9,
};

enum { SETTINGS_MAX = 512 };

struct setting {
    const char *name;
    enum setting_type type;
    unsigned flags;
    const char *alias; /* its other name in Redis or Valkey, or NULL */
    const char *initial;
    const char *help;
    const char *separator;
    int64_t *number;
    char **text;
    int64_t min, max;
    const char *const *choices; /* ends with NULL */
    /* For SETTING_CUSTOM this stores the value; for SETTING_TEXT it is an optional check. It
     * returns NULL on success. Otherwise it returns a static error text, and must have changed
     * nothing. */
    const char *(*parse)(struct bytes value);
    /* Optional, for SETTING_TEXT: a check like `parse` that several settings can share. */
    const char *(*check)(const struct setting *setting, struct bytes value);
    void (*format)(struct buffer *out);
    /* Optional, for a number within its range: returns false, and sets `error`, to refuse it. */
    bool (*check_number)(int64_t number, struct buffer *error);
    /* Optional: called after each change, the initial value included. */
    void (*changed)(void);
};

void settings_register(const struct setting *table, size_t count);

#define REGISTER_SETTINGS(table)                                                                   \
    AT_LOAD(register_##table)                                                                      \
    {                                                                                              \
        settings_register(table, ARRAY_COUNT(table));                                              \
    }

/* Gives every setting its initial value. A program calls this before anything else. */
void settings_reset(void);

/* Finds a setting by its name or alias, ignoring case. Returns NULL if there is none. */
const struct setting *setting_find(struct bytes name);
/* Returns the settings in order of name, and NULL past the last. */
const struct setting *setting_at(size_t index);
size_t setting_index(const struct setting *setting);

/* The caller must check that the setting's flags allow the change. Both functions take the settings
 * lock, and hold it during `parse`, `format` and `changed`. */
MUST_CHECK bool setting_set(const struct setting *setting, struct bytes value,
                            struct buffer *error);
void setting_format(const struct setting *setting, struct buffer *out);

/* Changes all of the settings or none. `words` alternates names and values, and each name must be
 * known and given once. A failure sets `error`, and sets `failed_at` to the index of a name. */
MUST_CHECK bool settings_change(size_t word_count, const struct bytes *words, struct buffer *error,
                                size_t *failed_at);

/* The settings lock is recursive. Hold it only briefly. */
void settings_lock(void);
void settings_unlock(void);
