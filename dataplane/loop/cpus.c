#include "dataplane/loop/cpus.h"

#include <dirent.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/base/number.h"
#include "dataplane/loop/loop_settings.h"

#define SLICE_NS (100 * NS_PER_US)
#define TIMER_SLACK_NS (10 * NS_PER_US)

int cpus_start_core(unsigned core, pthread_t *thread, void *(*run)(void *argument), void *argument)
{
    int cpu = loop_settings.cpus[core];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (cpu != CPU_ANY) {
        cpu_set_t only;
        CPU_ZERO(&only);
        CPU_SET((size_t)cpu, &only);
        pthread_attr_setaffinity_np(&attributes, sizeof only, &only);
    }
    int result = pthread_create(thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    return result;
}

/* Linux 6.12 and later let a thread with a short slice go ahead of one with a longer slice. */
void cpus_request_low_latency(void)
{
    /* The kernel's struct sched_attr, whose header clashes with the C library's. */
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t slice_ns, deadline_ns, period_ns;
    } scheduling = {0};
    if (syscall(SYS_sched_getattr, 0, &scheduling, sizeof scheduling, 0) == 0 &&
        scheduling.policy == SCHED_OTHER) {
        scheduling.slice_ns = SLICE_NS;
        syscall(SYS_sched_setattr, 0, &scheduling, 0);
    }
    prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NS);
}

bool cpus_core_shares(unsigned core)
{
    for (unsigned other = 0; other < loop_settings.core_count; other++)
        if (other != core && loop_settings.cpus[other] == loop_settings.cpus[core])
            return true;
    return false;
}

void cpus_isolate_cores(void)
{
    cpu_set_t spare;
    if (loop_settings.cpus[0] == CPU_ANY || sched_getaffinity(0, sizeof spare, &spare) != 0)
        return;
    for (unsigned core = 0; core < loop_settings.core_count; core++)
        CPU_CLR((size_t)loop_settings.cpus[core], &spare);
    DIR *threads = CPU_COUNT(&spare) ? opendir("/proc/self/task") : NULL;
    if (!threads)
        return;
    int64_t thread_id;
    for (const struct dirent *entry; (entry = readdir(threads));)
        if (parse_integer(bytes_of(entry->d_name), &thread_id))
            sched_setaffinity((pid_t)thread_id, sizeof spare, &spare);
    closedir(threads);
}
