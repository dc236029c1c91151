/* Reads settings as redis-server does: a file of "name value ..." lines, then "--name value ..."
 * arguments. The values are remembered for CONFIG REWRITE and for reloading. */
#pragma once

#include "core/base/buffer.h"

/* Loads the settings. `arguments` is [FILE] [-] [--name value ...] followed by NULL, and any
 * passwords in it are erased. On failure, `error` names the file and line, or the argument. */
MUST_CHECK bool config_load(int count, char **arguments, struct buffer *error);

/* Returns the names of the Redis settings that were ignored, each followed by a space. */
const char *config_ignored(void);
/* Logs the names of the ignored settings in one line. */
void config_log_ignored(void);

/* Returns the config file's absolute path, or "" if there is no file. */
const char *config_file_path(void);
/* These return the command-line arguments after the file, and the working directory at startup. */
char *const *config_options(void);
const char *config_first_directory(void);
/* Whether setting_at(index) was given on the command line. */
bool config_has_argument(size_t index);

/* This lock is held while the file is rewritten or reloaded, and never by a polling core.
 * config_given and config_note_given require it. */
void config_lock(void);
void config_unlock(void);
/* Returns the value of setting_at(index) that was last read from the file or written to it. */
struct bytes config_given(size_t index);
/* Records the value that config_given will return, and takes ownership of the buffer's content. */
void config_note_given(size_t index, struct buffer *value);
