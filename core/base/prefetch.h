#pragma once

/* Asks for a cache line to own. __builtin_prefetch does so only in a build for newer CPUs, though
 * the older ones just skip the instruction. */
static inline void prefetch_for_write(const void *address)
{
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
}
