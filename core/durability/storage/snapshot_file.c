#include "core/durability/storage/snapshot_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "core/durability/snapshot/loader.h"
#include "core/durability/snapshot/loading.h"
#include "core/durability/storage/storage.h"
#include "core/runtime/file.h"

enum { READ_BYTES = 128 * KIB };

static void wake_for_sink(struct snapshot_sink *sink)
{
    (void)sink;
    storage_wake();
}

static bool copy_snapshot(struct snapshot_sink *sink, struct temp_file *file)
{
    while (!storage_is_interrupted()) {
        struct bytes data;
        switch (snapshot_read(sink, &data)) {
        case SNAPSHOT_MORE:
            if (!temp_file_write(file, data))
                return false;
            break;
        case SNAPSHOT_WAITING:
            storage_wait();
            break;
        case SNAPSHOT_COMPLETE:
            return true;
        case SNAPSHOT_FAILED:
            buffer_printf(file->error, "Cannot make a snapshot: %s", sink->failure);
            return false;
        }
    }
    buffer_printf(file->error, "The snapshot was interrupted");
    return false;
}

bool snapshot_file_write(int directory, const char *name, struct snapshot_sink *sink,
                         struct buffer *error)
{
    assert(on_storage_thread());
    struct temp_file file;
    if (!temp_file_begin(&file, directory, name, error))
        return false;
    sink->wake = wake_for_sink;
    snapshot_request(sink);
    file.is_background = !storage_is_awaited();
    bool is_complete = copy_snapshot(sink, &file);
    snapshot_close(sink);
    if (is_complete && loading_has_lost_data()) {
        buffer_printf(error, "A failed resynchronisation has left nothing to save");
        is_complete = false;
    }
    return temp_file_end(&file, is_complete);
}

static void wake_for_loader(void *unused)
{
    (void)unused;
    storage_wake();
}

static void feed(int descriptor, uint64_t *length, struct buffer *error)
{
    static char piece[READ_BYTES];
    ssize_t count = TEMP_FAILURE_RETRY(pread(descriptor, piece, sizeof piece, (off_t)*length));
    if (count < 0)
        buffer_printf(error, "at offset %" PRIu64 ": %s", *length, strerrordesc_np(errno));
    if (count > 0)
        *length += loader_feed((struct bytes){piece, (size_t)count});
    else
        loader_end_input();
}

/* Only the stopping of the cores interrupts a load, since a shutdown does not wait for it. */
bool snapshot_file_load(int descriptor, bool keeps_expired_keys, uint64_t *length,
                        struct buffer *error)
{
    assert(on_storage_thread());
    *length = 0;
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_SEQUENTIAL);
    loader_begin(&(struct loader_options){.keeps_expired_keys = keeps_expired_keys,
                                          .wake = wake_for_loader});
    enum loader_state state;
    while ((state = loader_state()) <= LOADER_BUSY && !storage_cores_have_stopped()) {
        if (state == LOADER_BUSY)
            storage_wait();
        else
            feed(descriptor, length, error);
    }
    if (state == LOADER_FAILED && !error->length)
        buffer_printf(error, "%s", loader_failure());
    loader_end();
    return state == LOADER_DONE;
}
