#include "core/runtime/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    STEP_BYTES = 4 * MIB,
    BACKGROUND_STEP_BYTES = 128 * KIB,
    READ_BYTES = 16 * KIB,
    PAUSE_US = 1,
    NAME_BYTES_MAX = 200
};

bool file_fail(struct buffer *error, const char *verb, const char *name)
{
    buffer_printf(error, "Cannot %s %s: %s", verb, name, strerrordesc_np(errno));
    return false;
}

const char *file_check_name(struct bytes name)
{
    if (!name.length || memchr(name.data, '/', name.length) || bytes_equal(name, BYTES(".")) ||
        bytes_equal(name, BYTES("..")))
        return "it must be just a name, and not a path";
    return name.length > NAME_BYTES_MAX ? "it is longer than 200 bytes" : NULL;
}

bool file_write_some(int descriptor, struct bytes *data)
{
    ssize_t written = TEMP_FAILURE_RETRY(write(descriptor, data->data, data->length));
    if (written > 0)
        *data = (struct bytes){data->data + written, data->length - (size_t)written};
    return written >= 0;
}

bool file_read_all(int descriptor, size_t bytes_max, struct buffer *text)
{
    while (text->length <= bytes_max && buffer_reserve(text, READ_BYTES)) {
        ssize_t count = TEMP_FAILURE_RETRY(read(descriptor, text->data + text->length, READ_BYTES));
        if (count <= 0)
            return count == 0;
        text->length += (size_t)count;
    }
    errno = text->failed ? ENOMEM : EFBIG;
    return false;
}

/* Another server may share the directory, and have renamed the draft before letting go of it. */
static bool own_draft(const struct temp_file *draft)
{
    struct stat opened, named;
    if (flock(draft->descriptor, LOCK_EX | LOCK_NB) != 0 ||
        fstat(draft->descriptor, &opened) != 0 ||
        fstatat(draft->directory, draft->temporary_name, &named, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    errno = EBUSY;
    return opened.st_ino == named.st_ino;
}

bool temp_file_begin(struct temp_file *draft, int directory, const char *name, struct buffer *error)
{
    *draft = (struct temp_file){.directory = directory, .name = name, .error = error};
    (void)snprintf(draft->temporary_name, sizeof draft->temporary_name, "temp-%s", name);
    draft->descriptor = openat(directory, draft->temporary_name,
                               O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, FILE_MODE);
    if (draft->descriptor < 0)
        return file_fail(error, "create", draft->temporary_name);
    bool is_begun = false;
    if (!own_draft(draft))
        file_fail(error, "lock", draft->temporary_name);
    else if (ftruncate(draft->descriptor, 0) != 0)
        file_fail(error, "empty", draft->temporary_name);
    else
        is_begun = true;
    if (is_begun)
        draft->old_descriptor = openat(directory, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    else
        close(draft->descriptor);
    return is_begun;
}

/* Each step leaves the last fsync less to flush, and the rename less of the old file to drop from
 * memory. In the background they are small, with pauses, for a core that shares this CPU. */
bool temp_file_write(struct temp_file *draft, struct bytes data)
{
    draft->length += data.length;
    while (data.length)
        if (!file_write_some(draft->descriptor, &data))
            return file_fail(draft->error, "write", draft->temporary_name);
    bool hurries = !draft->is_background;
    if (draft->length - draft->flushed_length >= (hurries ? STEP_BYTES : BACKGROUND_STEP_BYTES)) {
        sync_file_range(draft->descriptor, (off_t)draft->flushed_length,
                        (off_t)(draft->length - draft->flushed_length), SYNC_FILE_RANGE_WRITE);
        draft->flushed_length = draft->length;
        if (draft->old_descriptor >= 0)
            posix_fadvise(draft->old_descriptor, 0, (off_t)draft->length, POSIX_FADV_DONTNEED);
        if (!hurries)
            usleep(PAUSE_US);
    }
    return true;
}

bool temp_file_end(struct temp_file *draft, bool is_whole)
{
    int directory = draft->directory;
    bool is_in_place =
        is_whole &&
        (fsync(draft->descriptor) == 0 || file_fail(draft->error, "sync", draft->temporary_name)) &&
        (renameat(directory, draft->temporary_name, directory, draft->name) == 0 ||
         file_fail(draft->error, "replace", draft->name));
    if (!is_in_place)
        unlinkat(directory, draft->temporary_name, 0);
    close(draft->descriptor);
    if (draft->old_descriptor >= 0)
        close(draft->old_descriptor);
    return is_in_place &&
           (fsync(directory) == 0 || file_fail(draft->error, "sync the folder of", draft->name));
}

/* Only root may give a file away; for others it becomes their own, as with any editor. If the group
 * cannot be kept either, its rights do not pass to another. */
static bool liken(const struct temp_file *draft, const struct stat *like)
{
    bool has_group = fchown(draft->descriptor, like->st_uid, like->st_gid) == 0 ||
                     fchown(draft->descriptor, (uid_t)-1, like->st_gid) == 0;
    return fchmod(draft->descriptor, like->st_mode & ~(mode_t)(has_group ? 0 : S_IRWXG)) == 0 ||
           file_fail(draft->error, "set the mode of", draft->name);
}

bool file_replace(const char *path, struct bytes text, const struct stat *like,
                  struct buffer *error)
{
    char target[PATH_MAX], folder[PATH_MAX];
    if (!realpath(path, target))
        (void)snprintf(target, sizeof target, "%s", path);
    memcpy(folder, target, strlen(target) + 1);
    int directory = open(dirname(folder), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return file_fail(error, "open the folder of", path);
    struct temp_file draft;
    bool is_replaced =
        temp_file_begin(&draft, directory, basename(target), error) &&
        temp_file_end(&draft, temp_file_write(&draft, text) && (!like || liken(&draft, like)));
    close(directory);
    return is_replaced;
}
