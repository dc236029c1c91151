/* INFO fields that exist only because dashboards and alerts made for Redis read them. */
#include <inttypes.h>
#include <sys/resource.h>

#include "core/base/machine.h"
#include "core/base/memory.h"
#include "core/runtime/stats/info.h"

/* Unlike Redis's, our used_memory is all data, and the overhead comes on top of it. */
static void write_memory(struct buffer *out)
{
    int64_t data = memory_used(MEMORY_DATA), buffers = memory_used(MEMORY_BUFFERS);
    info_line(out, "used_memory_dataset:%" PRId64, data);
    info_line(out, "used_memory_overhead:%" PRId64, buffers);
    info_line(out, "mem_fragmentation_bytes:%" PRId64, machine_resident_bytes() - data - buffers);
}
INFO_WRITER(dashboard_memory_writer, "memory", .write = write_memory)

/* Snapshots do not fork, so these fields are always zero. */
static void write_forks(struct buffer *out)
{
    info_line(out, "latest_fork_usec:0");
    info_line(out, "total_forks:0");
}
INFO_WRITER(dashboard_forks_writer, "stats", .write = write_forks)

static void write_children(struct buffer *out)
{
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    info_line(out, "used_cpu_sys_children:%ld.%06ld", usage.ru_stime.tv_sec,
              usage.ru_stime.tv_usec);
    info_line(out, "used_cpu_user_children:%ld.%06ld", usage.ru_utime.tv_sec,
              usage.ru_utime.tv_usec);
}
INFO_WRITER(dashboard_children_writer, "cpu", .write = write_children)
