#include "dataplane/port/eal.h"

#include <pthread.h>
#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_timer.h>
#include <sched.h>
#include <stdio.h>

#include "core/base/log.h"
#include "dataplane/port/device.h"

enum { ARGUMENT_MAX = 64, ARGUMENTS_MAX = 16, FIRST_ERROR_MAX = 256 };

static FILE *log_stream;
static pthread_mutex_t first_error_lock = PTHREAD_MUTEX_INITIALIZER;
static char first_error[FIRST_ERROR_MAX];

/* DPDK reports much that is harmless as an error, so its lines reach the log only as `verbose`;
 * the first error is kept as the likely cause of a failure. */
static ssize_t take_log_line(void *cookie, const char *text, size_t size)
{
    (void)cookie;
    int length = (int)size;
    while (length && (text[length - 1] == '\n' || text[length - 1] == '.'))
        length--;
    if (length)
        log_line(LOG_LEVEL_VERBOSE, "DPDK: %.*s", length, text);
    pthread_mutex_lock(&first_error_lock);
    if (!first_error[0] && rte_log_cur_msg_loglevel() <= (int)RTE_LOG_ERR)
        (void)snprintf(first_error, sizeof first_error, "%.*s", length, text);
    pthread_mutex_unlock(&first_error_lock);
    return (ssize_t)size;
}

void eal_take_error(struct buffer *out)
{
    pthread_mutex_lock(&first_error_lock);
    if (first_error[0])
        buffer_printf(out, " (%s)", first_error);
    first_error[0] = '\0';
    pthread_mutex_unlock(&first_error_lock);
}

static bool start(const char *const *options, size_t option_count, struct buffer *error)
{
    log_stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = take_log_line});
    if (!log_stream)
        return device_fail(error, "out of memory");
    rte_openlog_stream(log_stream);

    /* The EAL's only lcore is this thread, which it pins. The polling cores register later. */
    cpu_set_t affinity;
    pthread_getaffinity_np(pthread_self(), sizeof affinity, &affinity);
    char lcores[ARGUMENT_MAX];
    (void)snprintf(lcores, sizeof lcores, "--lcores=0@%d", sched_getcpu());
    const char *arguments[ARGUMENTS_MAX] = {"mayfly", lcores, "--no-telemetry"};
    size_t count = 3;
    for (size_t i = 0; i < option_count; i++)
        arguments[count++] = options[i];
    bool started = rte_eal_init((int)count, (char **)arguments) >= 0;
    pthread_setaffinity_np(pthread_self(), sizeof affinity, &affinity);
    if (!started)
        return device_fail(error, "DPDK did not start: %s", rte_strerror(rte_errno));
    rte_timer_subsystem_init();
    return true;
}

bool eal_start_for_pci(const char *address, struct buffer *error)
{
    const char *options[] = {"--in-memory", "--allow", address};
    return start(options, ARRAY_COUNT(options), error);
}

bool eal_start_virtual(struct buffer *error)
{
    /* This heap holds only rings and the drivers' state; pages that stay unused cost nothing. */
    const char *options[] = {"--no-huge", "-m", "64", "--no-pci", "--no-shconf"};
    return start(options, ARRAY_COUNT(options), error);
}

bool eal_add_device(const char *driver, const char *arguments, uint16_t *port_id,
                    struct buffer *error)
{
    static unsigned added;
    char name[ARGUMENT_MAX];
    (void)snprintf(name, sizeof name, "%s%u", driver, added++);
    if (rte_eal_hotplug_add("vdev", name, arguments) < 0 ||
        rte_eth_dev_get_port_by_name(name, port_id) < 0)
        return device_fail(error, "the driver refused it");
    return true;
}
