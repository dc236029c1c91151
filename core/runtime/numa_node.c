#include "core/runtime/numa_node.h"

#include <numa.h>
#include <numaif.h>

static struct {
    bool is_known;
    int number;
} nodes[CORES_MAX];

void numa_pin_core(unsigned core, int cpu)
{
    nodes[core].number = numa_available() < 0 ? NODE_ANY : numa_node_of_cpu(cpu);
    nodes[core].is_known = nodes[core].number >= 0;
}

int numa_of_core(unsigned core)
{
    return nodes[core].is_known ? nodes[core].number : NODE_ANY;
}

/* mbind fails for a node that has no memory or is outside the cpuset. Any memory will do then. */
void numa_prefer(void *start, size_t bytes, int node)
{
    if (node == NODE_ANY)
        return;
    struct bitmask *mask = numa_bitmask_setbit(numa_allocate_nodemask(), (unsigned)node);
    mbind(start, bytes, MPOL_PREFERRED, mask->maskp, mask->size + 1, 0);
    numa_bitmask_free(mask);
}
