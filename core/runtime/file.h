/* Files that are replaced whole, or not at all. These block, so no core may call them. Whatever
 * fails says why in `error`, with the file's name. `directory` is a descriptor. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "core/base/buffer.h"

enum { FILE_MODE = 0600, DIRECTORY_MODE = 0700 };

/* Adds "Cannot VERB NAME: " and errno's text. Always returns false. */
bool file_fail(struct buffer *error, const char *verb, const char *name);
/* NULL if the setting's value is a plain file name, with room for what is added to it. */
const char *file_check_name(struct bytes name);
/* Writes some of `data`, and takes that off it. False, with errno, if it could not. */
MUST_CHECK bool file_write_some(int descriptor, struct bytes *data);

/* Appends the rest of the file. False, with errno, if it cannot or if `text` exceeds that size. */
MUST_CHECK bool file_read_all(int descriptor, size_t bytes_max, struct buffer *text);

/* It is written as "temp-NAME", which a crash leaves behind only until the next draft. */
struct temp_file {
    int directory, descriptor, old_descriptor;
    const char *name;
    char temporary_name[NAME_MAX + 1];
    uint64_t length, flushed_length;
    struct buffer *error;
    bool is_background; /* the caller may set this to have the file written at a gentler pace */
};

MUST_CHECK bool temp_file_begin(struct temp_file *draft, int directory, const char *name,
                                struct buffer *error);
MUST_CHECK bool temp_file_write(struct temp_file *draft, struct bytes data);
/* Puts a draft that `is_whole` in the file's place, durably, or else removes it. Returns whether it
 * is in place. */
MUST_CHECK bool temp_file_end(struct temp_file *draft, bool is_whole);

/* A whole draft, in the place of the file that `path` names or links to. It gets the owner and mode
 * of `like`, or is private if that is NULL. */
MUST_CHECK bool file_replace(const char *path, struct bytes text, const struct stat *like,
                             struct buffer *error);
