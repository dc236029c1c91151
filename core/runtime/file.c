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

/* Locks the temporary file, and checks that it still has its name. Another server may share the
 * directory, and may have renamed the file before unlocking it. */
static bool lock_temp_file(const struct temp_file *file)
{
    struct stat opened, named;
    if (flock(file->descriptor, LOCK_EX | LOCK_NB) != 0 || fstat(file->descriptor, &opened) != 0 ||
        fstatat(file->directory, file->temporary_name, &named, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    errno = EBUSY;
    return opened.st_ino == named.st_ino;
}

bool temp_file_begin(struct temp_file *file, int directory, const char *name, struct buffer *error)
{
    *file = (struct temp_file){.directory = directory, .name = name, .error = error};
    (void)snprintf(file->temporary_name, sizeof file->temporary_name, "temp-%s", name);
    file->descriptor = openat(directory, file->temporary_name,
                              O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, FILE_MODE);
    if (file->descriptor < 0)
        return file_fail(error, "create", file->temporary_name);
    bool is_begun = false;
    if (!lock_temp_file(file))
        file_fail(error, "lock", file->temporary_name);
    else if (ftruncate(file->descriptor, 0) != 0)
        file_fail(error, "empty", file->temporary_name);
    else
        is_begun = true;
    if (is_begun)
        file->old_descriptor = openat(directory, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    else
        close(file->descriptor);
    return is_begun;
}

/* Writeback starts in steps, so that the final fsync has less to flush and the rename has less of
 * the old file to drop from the page cache. Background writes use small steps with pauses, for the
 * sake of a core that shares this CPU. */
bool temp_file_write(struct temp_file *file, struct bytes data)
{
    file->length += data.length;
    while (data.length)
        if (!file_write_some(file->descriptor, &data))
            return file_fail(file->error, "write", file->temporary_name);
    bool hurries = !file->is_background;
    if (file->length - file->flushed_length >= (hurries ? STEP_BYTES : BACKGROUND_STEP_BYTES)) {
        sync_file_range(file->descriptor, (off_t)file->flushed_length,
                        (off_t)(file->length - file->flushed_length), SYNC_FILE_RANGE_WRITE);
        file->flushed_length = file->length;
        if (file->old_descriptor >= 0)
            posix_fadvise(file->old_descriptor, 0, (off_t)file->length, POSIX_FADV_DONTNEED);
        if (!hurries)
            usleep(PAUSE_US);
    }
    return true;
}

bool temp_file_end(struct temp_file *file, bool is_whole)
{
    int directory = file->directory;
    bool is_in_place =
        is_whole &&
        (fsync(file->descriptor) == 0 || file_fail(file->error, "sync", file->temporary_name)) &&
        (renameat(directory, file->temporary_name, directory, file->name) == 0 ||
         file_fail(file->error, "replace", file->name));
    if (!is_in_place)
        unlinkat(directory, file->temporary_name, 0);
    close(file->descriptor);
    if (file->old_descriptor >= 0)
        close(file->old_descriptor);
    return is_in_place &&
           (fsync(directory) == 0 || file_fail(file->error, "sync the folder of", file->name));
}

/* Only root may change a file's owner; for other users the file becomes their own, as with any
 * editor. If the group cannot be kept either, the new group gets no permissions. */
static bool copy_owner_and_mode(const struct temp_file *file, const struct stat *like)
{
    bool has_group = fchown(file->descriptor, like->st_uid, like->st_gid) == 0 ||
                     fchown(file->descriptor, (uid_t)-1, like->st_gid) == 0;
    return fchmod(file->descriptor, like->st_mode & ~(mode_t)(has_group ? 0 : S_IRWXG)) == 0 ||
           file_fail(file->error, "set the mode of", file->name);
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
    struct temp_file file;
    bool is_replaced = temp_file_begin(&file, directory, basename(target), error) &&
                       temp_file_end(&file, temp_file_write(&file, text) &&
                                                (!like || copy_owner_and_mode(&file, like)));
    close(directory);
    return is_replaced;
}
