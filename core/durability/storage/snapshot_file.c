#include "core/durability/storage/snapshot_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "core/durability/snapshot/loader.h"
#include "core/durability/snapshot/loading.h"
#include "core/durability/storage/storage.h"
#include "core/runtime/file.h"
#include "core/runtime/thread.h"

enum { READ_BYTES = 128 * KIB };

static void wake_for_sink(struct snapshot_sink *sink)
{
    condvar_signal(&CONTAINER_OF(sink, struct snapshot_file, sink)->condvar);
}

static bool copy_snapshot(struct snapshot_file *file, struct temp_file *temporary)
{
    while (!LOAD_RELAXED(file->is_cancelled)) {
        struct bytes data;
        switch (snapshot_read(&file->sink, &data)) {
        case SNAPSHOT_MORE:
            if (!temp_file_write(temporary, data))
                return false;
            break;
        case SNAPSHOT_WAITING:
            condvar_wait(&file->condvar, NS_PER_S);
            break;
        case SNAPSHOT_COMPLETE:
            return true;
        case SNAPSHOT_FAILED:
            buffer_printf(file->error, "Cannot make a snapshot: %s", file->sink.failure);
            return false;
        }
    }
    buffer_printf(file->error, "The snapshot was interrupted");
    return false;
}

static bool write_file(struct snapshot_file *file)
{
    struct temp_file temporary;
    if (!temp_file_begin(&temporary, file->directory, file->name, file->error))
        return false;
    snapshot_request(&file->sink);
    temporary.is_background = file->is_background;
    bool is_complete = copy_snapshot(file, &temporary);
    snapshot_close(&file->sink);
    if (is_complete && loading_has_lost_data()) {
        buffer_printf(file->error, "A failed resynchronisation has left nothing to save");
        is_complete = false;
    }
    return temp_file_end(&temporary, is_complete);
}

static void *run_thread(void *argument)
{
    struct snapshot_file *file = argument;
    file->is_written = write_file(file);
    file->error_number = errno;
    STORE_RELEASE(file->is_done, true);
    storage_wake();
    return NULL;
}

void snapshot_file_begin(struct snapshot_file *file, struct buffer *error)
{
    assert(on_storage_thread());
    file->error = error;
    file->condvar = (struct condvar)CONDVAR_INITIALIZER;
    file->sink = (struct snapshot_sink){
        .on_snapshot_point = file->on_snapshot_point, .wake = wake_for_sink, .is_file = true};
    if (!(file->has_thread = thread_start(&file->thread, "snapshot-file", run_thread, file, error)))
        file->error_number = EAGAIN;
}

bool snapshot_file_is_done(const struct snapshot_file *file)
{
    return !file->has_thread || LOAD_ACQUIRE(file->is_done);
}

void snapshot_file_cancel(struct snapshot_file *file)
{
    STORE_RELAXED(file->is_cancelled, true);
    if (file->has_thread)
        condvar_signal(&file->condvar);
}

bool snapshot_file_end(struct snapshot_file *file)
{
    assert(on_storage_thread());
    while (!snapshot_file_is_done(file)) {
        if (storage_is_interrupted())
            snapshot_file_cancel(file);
        storage_wait();
    }
    if (file->has_thread)
        pthread_join(file->thread, NULL);
    errno = file->error_number;
    return file->is_written;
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
