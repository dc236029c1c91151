#include "core/durability/aof/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/log.h"
#include "core/durability/aof/part.h"
#include "core/durability/storage/storage.h"
#include "core/runtime/file.h"
#include "core/runtime/settings/setting.h"

enum { MANIFEST_BYTES_MAX = 16 * MIB };

static char *folder_name, *name_prefix;
static int64_t accepts_torn;

static const struct setting settings[] = {
    {.name = "appenddirname",
     .type = SETTING_TEXT,
     .flags = SETTING_AT_START,
     .text = &folder_name,
     .initial = "appendonlydir",
     .parse = file_check_name,
     .help = "Name of the directory, within dir, that holds the append-only file."},
    {.name = "appendfilename",
     .type = SETTING_TEXT,
     .flags = SETTING_AT_START,
     .text = &name_prefix,
     .initial = "appendonly.aof",
     .parse = file_check_name,
     .help = "Prefix of the names of the append-only file's parts."},
    {.name = "aof-load-truncated",
     .type = SETTING_BOOLEAN,
     .number = &accepts_torn,
     .initial = "yes",
     .help = "Whether an incomplete last record of the append-only file is truncated at startup; "
             "if not, startup fails."},
};
REGISTER_SETTINGS(settings)

struct manifest_name {
    char text[NAME_MAX + 1];
};

static struct manifest_name manifest_name(void)
{
    struct manifest_name name;
    (void)snprintf(name.text, sizeof name.text, "%s.manifest", name_prefix);
    return name;
}

/* A file that cannot be examined is taken to exist. */
static bool exists(int directory, const char *path)
{
    return faccessat(directory, path, F_OK, 0) == 0 || errno != ENOENT;
}

bool folder_has_manifest(void)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", folder_name, manifest_name().text);
    return exists(AT_FDCWD, path);
}

bool folder_has_old_file(void)
{
    return exists(AT_FDCWD, name_prefix);
}

static bool read_manifest(struct folder *folder, struct buffer *error)
{
    struct manifest_name name = manifest_name();
    int descriptor = openat(folder->descriptor, name.text, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return errno == ENOENT || file_fail(error, "open", name.text);
    struct buffer text = {0}, cause = {0};
    ssize_t count = 1;
    errno = EFBIG;
    while (count > 0 && text.length < MANIFEST_BYTES_MAX && buffer_reserve(&text, 4 * KIB))
        if ((count = read(descriptor, text.data + text.length, 4 * KIB)) > 0)
            text.length += (size_t)count;
    bool is_read = count == 0 || file_fail(error, "read", name.text);
    if (is_read && !(is_read = manifest_parse(&folder->manifest, buffer_bytes(&text), &cause)))
        buffer_printf(error, "Cannot load %s/%s %s", folder_name, name.text, buffer_string(&cause));
    close(descriptor);
    buffer_free(&text);
    buffer_free(&cause);
    return is_read;
}

static bool make_folder(void)
{
    if (mkdir(folder_name, DIRECTORY_MODE) != 0)
        return errno == EEXIST;
    int parent = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool is_synced = parent >= 0 && fsync(parent) == 0;
    if (parent >= 0)
        close(parent);
    return is_synced;
}

bool folder_open(struct folder *folder, struct buffer *error)
{
    assert(on_storage_thread());
    *folder = (struct folder){.descriptor = -1};
    if (!make_folder())
        return file_fail(error, "make", folder_name);
    folder->descriptor = open(folder_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder->descriptor < 0 ? file_fail(error, "open", folder_name)
                                  : read_manifest(folder, error);
}

void folder_close(struct folder *folder)
{
    if (folder->descriptor >= 0)
        close(folder->descriptor);
    manifest_free(&folder->manifest);
}

static uint64_t size_of(const struct folder *folder, const struct part *part)
{
    struct stat status;
    return fstatat(folder->descriptor, part->name, &status, 0) == 0 ? (uint64_t)status.st_size : 0;
}

uint64_t folder_size(const struct folder *folder, enum part_type type)
{
    size_t count;
    const struct part *parts = manifest_parts(&folder->manifest, &count);
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += parts[i].type == type ? size_of(folder, &parts[i]) : 0;
    return size;
}

static bool load_file(int directory, const char *name, bool is_last, struct buffer *error)
{
    struct buffer cause = {0};
    bool is_loaded = part_load(directory, name, is_last && LOAD_RELAXED(accepts_torn), &cause);
    if (!is_loaded)
        buffer_printf(error, "Cannot load %s/%s %s", directory == AT_FDCWD ? "." : folder_name,
                      name, buffer_string(&cause));
    buffer_free(&cause);
    return is_loaded;
}

/* An increment is listed before it gets its first record, so the last non-empty one may be torn. A
 * base was complete when it was listed. */
static bool load_parts(const struct folder *folder, struct buffer *error)
{
    size_t count, last = 0;
    const struct part *parts = manifest_parts(&folder->manifest, &count);
    for (size_t i = 0; i < count; i++)
        if (parts[i].type == PART_INCREMENT && size_of(folder, &parts[i]))
            last = i;
    for (size_t i = 0; i < count; i++) {
        bool is_last = i == last && (parts[i].type == PART_INCREMENT || count == 1);
        if (parts[i].type != PART_HISTORY &&
            !load_file(folder->descriptor, parts[i].name, is_last, error))
            return false;
    }
    return true;
}

bool folder_load(struct buffer *error)
{
    assert(on_storage_thread());
    if (!folder_has_manifest())
        return load_file(AT_FDCWD, name_prefix, true, error);
    struct folder folder;
    bool is_loaded = folder_open(&folder, error) && load_parts(&folder, error);
    folder_close(&folder);
    return is_loaded;
}

struct part folder_new_part(const struct folder *folder, enum part_type type)
{
    const struct part *last = manifest_last(&folder->manifest, type);
    struct part part = {.sequence = last ? last->sequence : 0, .type = type};
    for (;;) {
        (void)snprintf(part.name, sizeof part.name, "%s.%" PRId64 ".%s", name_prefix,
                       ++part.sequence, type == PART_BASE ? "base.rdb" : "incr.aof");
        if (faccessat(folder->descriptor, part.name, F_OK, 0) != 0)
            return part;
        log_line(LOG_LEVEL_WARNING, "%s/%s is in no manifest: it is neither loaded nor removed",
                 folder_name, part.name);
    }
}

int folder_open_increment(const struct folder *folder, const struct part *part,
                          struct buffer *error)
{
    int descriptor = openat(folder->descriptor, part->name,
                            O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, FILE_MODE);
    if (descriptor < 0)
        file_fail(error, "open", part->name);
    return descriptor;
}

static bool write_manifest(const struct folder *folder, const struct manifest *manifest,
                           struct buffer *error)
{
    struct manifest_name name = manifest_name();
    struct buffer text = {0};
    struct temp_file temporary;
    manifest_format(manifest, &text);
    bool is_written =
        text.failed
            ? file_fail(error, "make", name.text)
            : temp_file_begin(&temporary, folder->descriptor, name.text, error) &&
                  temp_file_end(&temporary, temp_file_write(&temporary, buffer_bytes(&text)));
    buffer_free(&text);
    return is_written;
}

bool folder_list_also(struct folder *folder, const struct part *increment, struct buffer *error)
{
    manifest_add(&folder->manifest, increment);
    return write_manifest(folder, &folder->manifest, error);
}

bool folder_list_only(struct folder *folder, const struct part *base, const struct part *increment,
                      struct buffer *error)
{
    struct manifest manifest = {0};
    manifest_add(&manifest, base);
    manifest_add(&manifest, increment);
    if (!write_manifest(folder, &manifest, error)) {
        manifest_free(&manifest);
        return false;
    }
    size_t count;
    const struct part *old = manifest_parts(&folder->manifest, &count);
    for (size_t i = 0; i < count; i++)
        if (strcmp(old[i].name, increment->name) != 0 && strcmp(old[i].name, base->name) != 0)
            unlinkat(folder->descriptor, old[i].name, 0);
    manifest_free(&folder->manifest);
    folder->manifest = manifest;
    return true;
}

void folder_remove_if_unlisted(const struct part *part)
{
    struct folder folder;
    struct buffer error = {0};
    if (folder_open(&folder, &error)) {
        const struct part *listed = manifest_last(&folder.manifest, part->type);
        if (!listed || strcmp(listed->name, part->name) != 0)
            unlinkat(folder.descriptor, part->name, 0);
    }
    folder_close(&folder);
    buffer_free(&error);
}
