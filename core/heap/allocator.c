#include "core/heap/allocator.h"

#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <unistd.h>

#include "core/base/memory.h"
#include "core/worker/module.h"

#define ALL_ARENAS "4096"
#define FREED_BYTES_PER_MEASUREMENT MIB

__attribute__((weak)) int mallctl(const char *name, void *old, size_t *old_size, void *new,
                                  size_t new_size);

static pthread_mutex_t measuring = PTHREAD_MUTEX_INITIALIZER;
static int64_t freed_at_measurement, spare_bytes, record_bytes;

static struct {
    pthread_t thread;
    sem_t calls;
    bool is_running, is_called, is_stopping;
} helper;

static int64_t read_statistic(const char *name)
{
    size_t value = 0, size = sizeof value;
    mallctl(name, &value, &size, NULL, 0);
    return (int64_t)value;
}

static void measure(void)
{
    int64_t freed = memory_freed_to_allocator();
    mallctl("epoch", NULL, NULL, &(uint64_t){1}, sizeof(uint64_t));
    STORE_RELAXED(spare_bytes,
                  read_statistic("stats.arenas." ALL_ARENAS ".pdirty") * getpagesize());
    STORE_RELAXED(record_bytes, read_statistic("stats.metadata"));
    STORE_RELAXED(freed_at_measurement, freed);
}

static int64_t freed_since(void)
{
    return mallctl ? memory_freed_to_allocator() - LOAD_RELAXED(freed_at_measurement) : 0;
}

int64_t allocator_spare_bytes(void)
{
    return LOAD_RELAXED(spare_bytes) + freed_since();
}

int64_t allocator_record_bytes(void)
{
    return LOAD_RELAXED(record_bytes);
}

void allocator_measure(void)
{
    if (freed_since() < FREED_BYTES_PER_MEASUREMENT || pthread_mutex_trylock(&measuring))
        return;
    measure();
    pthread_mutex_unlock(&measuring);
}

void allocator_release_soon(void)
{
    if (helper.is_running && !__atomic_exchange_n(&helper.is_called, true, __ATOMIC_RELAXED))
        sem_post(&helper.calls);
}

/* Pages stop counting as spare before the system has them, so nobody measures meanwhile. */
static void *release_when_called(void *unused)
{
    while (!LOAD_RELAXED(helper.is_stopping)) {
        if (sem_wait(&helper.calls))
            continue;
        pthread_mutex_lock(&measuring);
        mallctl("arena." ALL_ARENAS ".purge", NULL, NULL, NULL, 0);
        measure();
        pthread_mutex_unlock(&measuring);
        STORE_RELAXED(helper.is_called, false);
    }
    return unused;
}

static bool start(struct buffer *error)
{
    if (!mallctl)
        return true;
    sem_init(&helper.calls, 0, 0);
    int result = pthread_create(&helper.thread, NULL, release_when_called, NULL);
    if (result)
        buffer_printf(error, "cannot start the thread that returns memory: %s", strerror(result));
    return helper.is_running = !result;
}

static void stop(void)
{
    if (!helper.is_running)
        return;
    STORE_RELAXED(helper.is_stopping, true);
    sem_post(&helper.calls);
    pthread_join(helper.thread, NULL);
    sem_destroy(&helper.calls);
    helper = (typeof(helper)){0};
}
MODULE(allocator_module, .start = start, .stop = stop)
