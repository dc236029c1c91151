/* Reads settings as redis-server does: a file of "name value ..." lines, then "--name value ..."
 * arguments. It remembers what they gave, for CONFIG REWRITE and for a reload. */
#pragma once

#include "core/base/buffer.h"

/* `arguments` is [FILE] [--name value ...] and then NULL, and the passwords among them are
 * wiped. `error` names the file and line, or the argument. */
MUST_CHECK bool config_load(int count, char **arguments, struct buffer *error);

/* The names of the settings that have no meaning here, each with a space after it. */
const char *config_ignored(void);
/* Names those in one line. */
void config_log_ignored(void);

/* The file's absolute path; empty if there was none. */
const char *config_file_path(void);
/* The arguments after the file, and the working directory in which they were given. */
char *const *config_options(void);
const char *config_first_directory(void);
/* Whether the command line has given setting_at(index). */
bool config_has_argument(size_t index);

/* Held by whoever rewrites or reloads the file, and never by a core. The next two need it. */
void config_lock(void);
void config_unlock(void);
/* The value of setting_at(index) that was last taken from the file, or written to it. */
struct bytes config_given(size_t index);
/* Takes over the buffer's content. */
void config_note_given(size_t index, struct buffer *value);
