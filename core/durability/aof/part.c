#include "core/durability/aof/part.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "core/base/log.h"
#include "core/durability/aof/replay.h"
#include "core/durability/snapshot/loading.h"
#include "core/durability/storage/snapshot_file.h"
#include "core/durability/storage/storage.h"
#include "core/runtime/file.h"

enum { READ_BYTES = MIB, MAGIC_BYTES = 5 };

static bool starts_with_snapshot(int descriptor)
{
    char magic[MAGIC_BYTES];
    return pread(descriptor, magic, sizeof magic, 0) == sizeof magic &&
           (memcmp(magic, "REDIS", sizeof magic) == 0 || memcmp(magic, "VALKE", sizeof magic) == 0);
}

/* Returns the end of the file without its trailing zero bytes. A power failure can leave a file
 * longer than the data that reached the disk, and no command ends in a zero byte. */
static uint64_t end_without_zeros(int descriptor, uint64_t start, uint64_t end)
{
    char block[4 * KIB];
    while (end > start) {
        size_t count = MIN(end - start, sizeof block);
        if (pread(descriptor, block, count, (off_t)(end - count)) != (ssize_t)count)
            break;
        for (; count; count--, end--)
            if (block[count - 1])
                return end;
    }
    return end;
}

static uint64_t step(void *replay)
{
    return replay_step(replay);
}

static uint64_t end_on_core(void *replay)
{
    replay_end(replay);
    return NEVER_NS;
}

static bool read_more(int descriptor, struct replay *replay, uint64_t end, struct buffer *error)
{
    uint64_t offset = replay->offset + replay->text.length;
    size_t wanted = MIN(end - offset, READ_BYTES);
    ssize_t count =
        buffer_reserve(&replay->text, wanted)
            ? pread(descriptor, replay->text.data + replay->text.length, wanted, (off_t)offset)
            : -1;
    if (count <= 0) {
        buffer_printf(error, "at offset %" PRIu64 ": %s", offset,
                      count ? strerrordesc_np(errno) : "the file has shrunk");
        return false;
    }
    replay->text.length += (size_t)count;
    loading_add_progress((uint64_t)count);
    return true;
}

static bool replay_commands(int descriptor, struct replay *replay, uint64_t end,
                            struct buffer *error)
{
    bool is_ok = true;
    while (is_ok && !replay->has_failed && replay->offset + replay->text.length < end) {
        if ((is_ok = read_more(descriptor, replay, end, error)))
            replay_frame(replay);
        is_ok = is_ok && storage_run_on_core(step, replay, false);
    }
    if (!storage_run_on_core(end_on_core, replay, false))
        replay_end(replay);
    if (replay->has_failed)
        buffer_append(error, buffer_bytes(&replay->failure));
    return is_ok && !replay->has_failed;
}

/* A corrupt length looks just like a torn record, so the bytes are saved if the disk has room. */
static void keep_torn_bytes(int directory, const char *name, struct bytes torn)
{
    char torn_name[NAME_MAX + 1];
    struct temp_file temporary;
    struct buffer error = {0};
    (void)snprintf(torn_name, sizeof torn_name, "%s.torn", name);
    if (temp_file_begin(&temporary, directory, torn_name, &error) &&
        temp_file_end(&temporary, temp_file_write(&temporary, torn)))
        log_line(LOG_LEVEL_WARNING, "The torn bytes are kept in %s", torn_name);
    buffer_free(&error);
}

static bool truncate_torn_record(int directory, const char *name, const struct replay *replay,
                                 uint64_t size, struct buffer *error)
{
    log_line(LOG_LEVEL_WARNING,
             "The last record of %s is torn: cutting off %" PRIu64 " bytes at offset %" PRIu64,
             name, size - replay->offset, replay->offset);
    if (replay->text.length)
        keep_torn_bytes(directory, name, buffer_bytes(&replay->text));
    int descriptor = openat(directory, name, O_WRONLY | O_CLOEXEC);
    bool is_truncated = descriptor >= 0 && ftruncate(descriptor, (off_t)replay->offset) == 0 &&
                        fsync(descriptor) == 0;
    if (!is_truncated)
        buffer_printf(error, "at offset %" PRIu64 ": a torn record cannot be cut off: %s",
                      replay->offset, strerrordesc_np(errno));
    if (descriptor >= 0)
        close(descriptor);
    return is_truncated;
}

bool part_load(int directory, const char *name, bool may_be_torn, struct buffer *error)
{
    assert(on_storage_thread());
    int descriptor = openat(directory, name, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) {
        buffer_printf(error, "at all: %s", strerrordesc_np(errno));
        return false;
    }
    struct replay replay = {0};
    uint64_t size = (uint64_t)MAX(lseek(descriptor, 0, SEEK_END), 0);
    bool is_loaded = (!starts_with_snapshot(descriptor) ||
                      snapshot_file_load(descriptor, true, &replay.offset, error)) &&
                     replay_commands(descriptor, &replay,
                                     end_without_zeros(descriptor, replay.offset, size), error);
    close(descriptor);
    if (is_loaded && replay.offset < size) {
        if (!may_be_torn)
            buffer_printf(error, "at offset %" PRIu64 ": it ends within a record", replay.offset);
        is_loaded = may_be_torn && truncate_torn_record(directory, name, &replay, size, error);
    }
    buffer_free(&replay.text);
    buffer_free(&replay.failure);
    return is_loaded;
}
