/* Atomic replacement of files, and other file helpers. These functions block, so no core may call
 * them. On failure they write the reason and the file's name to `error`. `directory` is a file
 * descriptor. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "core/base/buffer.h"

enum { FILE_MODE = 0600, DIRECTORY_MODE = 0700 };

/* Adds "Cannot VERB NAME: " and errno's text. Always returns false. */
bool file_fail(struct buffer *error, const char *verb, const char *name);
/* Checks that a setting's value is a plain file name, short enough for the prefixes and suffixes
 * that are added to it. Returns NULL, or what is wrong. */
const char *file_check_name(struct bytes name);
/* Writes some of `data`, and advances `data` past it. Returns false and sets errno on failure. */
MUST_CHECK bool file_write_some(int descriptor, struct bytes *data);

/* Appends the rest of the file to `text`. Returns false and sets errno on failure, or if `text`
 * exceeds `bytes_max`. */
MUST_CHECK bool file_read_all(int descriptor, size_t bytes_max, struct buffer *text);

/* A temporary file, named "temp-NAME". One that a crash leaves behind is reused by the next
 * write. */
struct temp_file {
    int directory, descriptor, old_descriptor;
    const char *name;
    char temporary_name[NAME_MAX + 1];
    uint64_t length, flushed_length;
    struct buffer *error;
    bool is_background; /* the caller may set this to throttle the writes */
};

MUST_CHECK bool temp_file_begin(struct temp_file *file, int directory, const char *name,
                                struct buffer *error);
MUST_CHECK bool temp_file_write(struct temp_file *file, struct bytes data);
/* If `is_whole`, durably renames the temporary file to its final name; otherwise removes it.
 * Returns whether the file is in place. */
MUST_CHECK bool temp_file_end(struct temp_file *file, bool is_whole);

/* Atomically replaces the file that `path` names or links to. The new file gets the owner and mode
 * of `like`, or is private if that is NULL. */
MUST_CHECK bool file_replace(const char *path, struct bytes text, const struct stat *like,
                             struct buffer *error);
