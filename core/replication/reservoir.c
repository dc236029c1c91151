#include "core/replication/reservoir.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/base/log.h"
#include "core/replication/spool.h"
#include "core/storage/bell.h"
#include "core/storage/file.h"
#include "core/worker/module.h"

enum { LOAD_BYTES = 4 * MIB, READ_BYTES = 64 * KIB }; /* of one order, and of one read */

enum order { ORDER_NONE, ORDER_WRITE, ORDER_READ, ORDER_CLOSE };

/* The queue, oldest first, is `fetched`, the file from `read_bytes` on, `unwritten` and `fresh`.
 * While there is an order, all of `disk` is the thread's. */
static struct disk {
    int descriptor;
    uint64_t written_bytes, read_bytes;
    struct spool fetched, unwritten;
    bool cannot_write, cannot_read;
} disk = {.descriptor = -1};
static struct spool fresh;
static bool stays_in_memory; /* the core's copy of cannot_write */

static enum order order;
static pthread_t thread;
static struct bell bell = BELL_INITIALIZER;
static bool has_thread, is_stopping;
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
        struct bytes piece = spool_peek(&disk.unwritten), rest = piece;
        if (!(disk.cannot_write = !file_write_some(disk.descriptor, &rest))) {
            disk.written_bytes += piece.length - rest.length;
            spool_advance(&disk.unwritten, piece.length - rest.length);
        }
    }
    if (disk.cannot_write)
        log_line(LOG_LEVEL_WARNING, "The primary's snapshot must wait in memory, not in `dir`: %s",
                 strerrordesc_np(errno));
}

static void read_back(void)
{
    static char piece[READ_BYTES];
    while (disk.read_bytes < disk.written_bytes && disk.fetched.length < LOAD_BYTES) {
        errno = EIO; /* for a file that ends early */
        ssize_t count =
            TEMP_FAILURE_RETRY(pread(disk.descriptor, piece, sizeof piece, (off_t)disk.read_bytes));
        if (count <= 0 || !spool_add(&disk.fetched, (struct bytes){piece, (size_t)count})) {
            log_line(LOG_LEVEL_WARNING, "Cannot read the primary's snapshot back: %s",
                     strerrordesc_np(count > 0 ? ENOMEM : errno));
            disk.cannot_read = true;
            return;
        }
        disk.read_bytes += (uint64_t)count;
    }
}

static void close_file(void)
{
    if (disk.descriptor >= 0)
        close(disk.descriptor);
    spool_clear(&disk.fetched);
    spool_clear(&disk.unwritten);
    disk = (struct disk){.descriptor = -1};
}

static void *run_thread(void *unused)
{
    static void (*const handlers[])(void) = {
        [ORDER_WRITE] = write_out, [ORDER_READ] = read_back, [ORDER_CLOSE] = close_file};
    pthread_setname_np(pthread_self(), "reservoir");
    for (; !LOAD_ACQUIRE(is_stopping); bell_wait(&bell, 3600 * NS_PER_S)) {
        if (reservoir_is_busy()) {
            handlers[LOAD_RELAXED(order)]();
            STORE_RELEASE(order, ORDER_NONE);
            LOAD_RELAXED(wake_owner)();
        }
    }
    return unused;
}

static void give(enum order new_order)
{
    STORE_RELEASE(order, new_order);
    bell_ring(&bell);
}

void reservoir_begin(void (*wake)(void))
{
    STORE_RELAXED(wake_owner, wake);
    stays_in_memory = false;
}

bool reservoir_is_busy(void)
{
    return LOAD_ACQUIRE(order) != ORDER_NONE;
}

bool reservoir_add(struct bytes data)
{
    return spool_add(&fresh, data);
}

uint64_t reservoir_bytes_in_memory(void)
{
    return fresh.length;
}

bool reservoir_has_room(void)
{
    return stays_in_memory ? !spool_is_full(&fresh) : fresh.length < 2 * (uint64_t)LOAD_BYTES;
}

bool reservoir_make_room(void)
{
    stays_in_memory = disk.cannot_write;
    if (!stays_in_memory && fresh.length >= LOAD_BYTES) {
        disk.unwritten = fresh;
        fresh = (struct spool){0};
        give(ORDER_WRITE);
    }
    return reservoir_has_room();
}

static struct spool *oldest(void)
{
    return disk.fetched.length ? &disk.fetched : disk.unwritten.length ? &disk.unwritten : &fresh;
}

enum reservoir_state reservoir_peek(struct bytes *piece)
{
    if (disk.cannot_read)
        return RESERVOIR_FAILED;
    if (!disk.fetched.length && disk.read_bytes < disk.written_bytes) {
        give(ORDER_READ);
        return RESERVOIR_FETCHES;
    }
    *piece = spool_peek(oldest());
    return piece->length ? RESERVOIR_HAS_BYTES : RESERVOIR_EMPTY;
}

void reservoir_advance(size_t length)
{
    spool_advance(oldest(), length);
}

void reservoir_clear(void)
{
    spool_clear(&fresh);
    if (disk.descriptor >= 0 || disk.cannot_write)
        give(ORDER_CLOSE);
}

static bool start(struct buffer *error)
{
    is_stopping = false;
    int result = pthread_create(&thread, NULL, run_thread, NULL);
    if (result)
        buffer_printf(error, "cannot start a thread for replication: %s", strerror(result));
    return has_thread = !result;
}

static void stop(void)
{
    STORE_RELEASE(is_stopping, true);
    bell_ring(&bell);
    if (has_thread)
        pthread_join(thread, NULL);
    has_thread = false;
    order = ORDER_NONE;
    close_file();
    spool_clear(&fresh);
}
MODULE(reservoir_module, .start = start, .stop = stop)
