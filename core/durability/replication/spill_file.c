#include "core/durability/replication/spill_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/base/log.h"
#include "core/durability/replication/sync_buffer.h"
#include "core/runtime/core.h"
#include "core/runtime/file.h"
#include "core/runtime/io_thread.h"
#include "core/runtime/module.h"

/* of one operation, and of one read call */
enum { BATCH_BYTES = 4 * MIB, READ_BYTES = 64 * KIB };

/* Only a clear is ever requested while another operation is pending, and it runs after that one. */
enum operation { OPERATION_WRITE, OPERATION_READ, OPERATION_CLEAR };

/* From oldest to newest, the queue consists of `fetched`, the file from `read_bytes` on,
 * `unwritten` and `fresh`. While an operation is pending, the I/O thread owns all of `disk`. */
static struct disk {
    int descriptor;
    uint64_t written_bytes, read_bytes;
    struct buffer_chain fetched, unwritten;
    bool cannot_write, cannot_read;
} disk = {.descriptor = -1};
static struct buffer_chain fresh;
static bool stays_in_memory; /* core 0's copy of `cannot_write` */
static bool has_used_disk;

static unsigned pending_operations; /* a bit for each pending operation */
static void (*wake_owner)(void);

static bool open_file(void)
{
    char name[] = "temp-resync-XXXXXX";
    disk.descriptor = mkostemp(name, O_CLOEXEC);
    return disk.descriptor >= 0 && unlink(name) == 0;
}

static void write_out(void)
{
    disk.cannot_write = disk.descriptor < 0 && !open_file();
    while (disk.unwritten.length && !disk.cannot_write) {
        struct bytes piece = buffer_chain_front(&disk.unwritten), rest = piece;
        if (!(disk.cannot_write = !file_write_some(disk.descriptor, &rest))) {
            disk.written_bytes += piece.length - rest.length;
            buffer_chain_drop(&disk.unwritten, piece.length - rest.length);
        }
    }
    if (disk.cannot_write)
        log_line(LOG_LEVEL_WARNING, "The primary's snapshot must wait in memory, not in `dir`: %s",
                 strerrordesc_np(errno));
}

static void close_file(void)
{
    if (disk.descriptor >= 0)
        close(disk.descriptor);
    disk.descriptor = -1;
}

/* The file is closed as soon as it has been read, because the save after the load may need its
 * space. */
static void read_back(void)
{
    static char piece[READ_BYTES];
    while (disk.read_bytes < disk.written_bytes && disk.fetched.length < BATCH_BYTES) {
        errno = EIO; /* for a file that ends early */
        ssize_t count =
            TEMP_FAILURE_RETRY(pread(disk.descriptor, piece, sizeof piece, (off_t)disk.read_bytes));
        if (count <= 0 ||
            !buffer_chain_append_for_server(&disk.fetched, (struct bytes){piece, (size_t)count})) {
            log_line(LOG_LEVEL_WARNING, "Cannot read the primary's snapshot back: %s",
                     strerrordesc_np(count > 0 ? ENOMEM : errno));
            disk.cannot_read = true;
            return;
        }
        disk.read_bytes += (uint64_t)count;
    }
    if (disk.read_bytes == disk.written_bytes)
        close_file();
}

static void clear_disk(void)
{
    close_file();
    buffer_chain_clear(&disk.fetched);
    buffer_chain_clear(&disk.unwritten);
    disk = (struct disk){.descriptor = -1};
}

static uint64_t serve(void)
{
    static void (*const handlers[])(void) = {[OPERATION_WRITE] = write_out,
                                             [OPERATION_READ] = read_back,
                                             [OPERATION_CLEAR] = clear_disk};
    unsigned pending = LOAD_ACQUIRE(pending_operations);
    if (!pending)
        return NEVER_NS;
    int operation = __builtin_ctz(pending);
    handlers[operation]();
    buffer_chain_release_cache(); /* this thread frees chunks that core 0 has allocated */
    __atomic_fetch_and(&pending_operations, ~(1U << operation), __ATOMIC_RELEASE);
    LOAD_RELAXED(wake_owner)();
    return 0;
}
IO_THREAD(io_thread, .name = "spill-file", .serve = serve)

static void submit(enum operation operation)
{
    has_used_disk = operation != OPERATION_CLEAR;
    __atomic_fetch_or(&pending_operations, 1U << operation, __ATOMIC_RELEASE);
    io_thread_wake(&io_thread);
}

void spill_file_begin(void (*wake)(void))
{
    assert(core_index() == 0);
    STORE_RELAXED(wake_owner, wake);
    stays_in_memory = false;
}

bool spill_file_is_busy(void)
{
    return LOAD_ACQUIRE(pending_operations);
}

bool spill_file_add(struct bytes data)
{
    assert(core_index() == 0);
    return buffer_chain_append_for_server(&fresh, data);
}

uint64_t spill_file_bytes_in_memory(void)
{
    return fresh.length;
}

bool spill_file_has_room(void)
{
    return stays_in_memory ? !sync_buffer_is_full(&fresh)
                           : fresh.length < 2 * (uint64_t)BATCH_BYTES;
}

bool spill_file_make_room(void)
{
    assert(!spill_file_is_busy());
    stays_in_memory = disk.cannot_write;
    if (!stays_in_memory && fresh.length >= BATCH_BYTES) {
        disk.unwritten = fresh;
        fresh = (struct buffer_chain){0};
        submit(OPERATION_WRITE);
    }
    return spill_file_has_room();
}

static struct buffer_chain *oldest(void)
{
    return disk.fetched.length ? &disk.fetched : disk.unwritten.length ? &disk.unwritten : &fresh;
}

enum spill_file_state spill_file_peek(struct bytes *piece)
{
    assert(!spill_file_is_busy());
    if (disk.cannot_read)
        return SPILL_FILE_FAILED;
    if (!disk.fetched.length && disk.read_bytes < disk.written_bytes) {
        submit(OPERATION_READ);
        return SPILL_FILE_FETCHES;
    }
    *piece = buffer_chain_front(oldest());
    return piece->length ? SPILL_FILE_HAS_BYTES : SPILL_FILE_EMPTY;
}

void spill_file_advance(size_t length)
{
    assert(!spill_file_is_busy());
    buffer_chain_drop(oldest(), length);
}

void spill_file_clear(void)
{
    assert(core_index() == 0);
    buffer_chain_clear(&fresh);
    if (has_used_disk)
        submit(OPERATION_CLEAR);
}

static bool start(struct buffer *error)
{
    return io_thread_start(&io_thread, error);
}

static void stop(void)
{
    io_thread_stop(&io_thread);
    clear_disk();
    buffer_chain_clear(&fresh);
    buffer_chain_release_cache();
}
MODULE(spill_file, .start = start, .stop = stop)
