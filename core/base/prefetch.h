/* Cache prefetch instructions. */
#pragma once

/* Prefetches a cache line for writing. __builtin_prefetch emits this instruction only in a build
 * for newer CPUs, although older CPUs simply ignore it. */
static inline void prefetch_for_write(const void *address)
{
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
}
