#include "dataplane/port/counters.h"

#include "core/base/memory.h"
#include "dataplane/port/device.h"

/* After a reset that failed, nothing may call the driver. */
static bool is_usable(void)
{
    return !(LOAD_RELAXED(device.pause_epoch) & 1);
}

bool port_read_queue(unsigned queue, struct queue_counters *counters)
{
    struct rte_eth_stats stats;
    unsigned number = device.queues[queue].number;
    if (!is_usable() || number >= RTE_ETHDEV_QUEUE_STAT_CNTRS ||
        rte_eth_stats_get(device.queues[queue].port_id, &stats) != 0)
        return false;
    *counters = (struct queue_counters){.packets_in = stats.q_ipackets[number],
                                        .bytes_in = stats.q_ibytes[number],
                                        .packets_out = stats.q_opackets[number],
                                        .bytes_out = stats.q_obytes[number]};
    return counters->packets_in || counters->packets_out || !stats.ipackets;
}

/* Sums the xstats of all ports. Returns `count` sums followed by as much scratch space, or NULL if
 * memory runs out. */
static uint64_t *add_up(unsigned count)
{
    uint64_t *sums = memory_zalloc(MEMORY_BUFFERS, 2 * sizeof *sums * count);
    for (unsigned queue = 0; sums && queue < device.queue_count; queue++)
        if (device.queues[queue].number == 0 &&
            rte_eth_xstats_get_by_id(device.queues[queue].port_id, NULL, sums + count, count) ==
                (int)count)
            for (unsigned i = 0; i < count; i++)
                sums[i] += sums[count + i];
    return sums;
}

void port_visit_counters(void (*visit)(void *context, const char *name, uint64_t value),
                         void *context)
{
    uint16_t port_id = device.queues[0].port_id;
    int count = is_usable() ? rte_eth_xstats_get_names(port_id, NULL, 0) : 0;
    if (count <= 0)
        return;
    struct rte_eth_xstat_name *names = memory_alloc(MEMORY_BUFFERS, (size_t)count * sizeof *names);
    uint64_t *sums = add_up((unsigned)count);
    if (names && sums && rte_eth_xstats_get_names(port_id, names, (unsigned)count) == count)
        for (int i = 0; i < count; i++)
            visit(context, names[i].name, sums[i]);
    memory_free(MEMORY_BUFFERS, names);
    memory_free(MEMORY_BUFFERS, sums);
}
