#include "core/durability/aof/syncer.h"

#include <errno.h>
#include <unistd.h>

#include "core/runtime/io_thread.h"

struct sync_request {
    int descriptor;
    uint64_t offset;
    bool is_pending;
};

static uint64_t serve(void);
IO_THREAD(thread, .name = "aof-sync", .serve = serve)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sync_request closing, current;
static void (*report)(int error);
static bool has_failed;
static CACHE_ALIGNED uint64_t synced_offset;

static uint64_t serve(void)
{
    pthread_mutex_lock(&lock);
    bool closes = closing.is_pending;
    struct sync_request request = closes ? closing : current;
    current.is_pending &= closes;
    pthread_mutex_unlock(&lock);
    if (!request.is_pending)
        return NEVER_NS;
    int error = 0;
    if (!has_failed && request.offset > syncer_offset()) {
        if ((has_failed = fdatasync(request.descriptor) != 0))
            error = errno;
        else
            STORE_RELEASE(synced_offset, request.offset);
    }
    if (closes) {
        close(request.descriptor);
        pthread_mutex_lock(&lock);
        closing.is_pending = false;
        pthread_mutex_unlock(&lock);
    }
    report(error);
    return 0;
}

bool syncer_start(void (*on_result)(int error), struct buffer *error)
{
    report = on_result;
    has_failed = false;
    return io_thread_start(&thread, error);
}

void syncer_stop(void)
{
    io_thread_stop(&thread);
}

void syncer_skip_to(uint64_t offset)
{
    STORE_RELEASE(synced_offset, offset);
}

void syncer_request(int descriptor, uint64_t offset)
{
    pthread_mutex_lock(&lock);
    current = (struct sync_request){.descriptor = descriptor, .offset = offset, .is_pending = true};
    pthread_mutex_unlock(&lock);
    io_thread_wake(&thread);
}

bool syncer_request_close(int descriptor, uint64_t offset)
{
    pthread_mutex_lock(&lock);
    bool is_free = !closing.is_pending;
    if (is_free) {
        closing =
            (struct sync_request){.descriptor = descriptor, .offset = offset, .is_pending = true};
        current.is_pending = false;
    }
    pthread_mutex_unlock(&lock);
    io_thread_wake(&thread);
    return is_free;
}

uint64_t syncer_offset(void)
{
    return LOAD_ACQUIRE(synced_offset);
}
