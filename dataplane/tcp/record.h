/* The connection record: the addresses and ports of every established connection, kept in memory
 * that outlives the process. The next process uses it to reset those connections (tickle.h).
 *
 * The record is one array for all cores. Entry 0 is left to the owner of the memory, so index 0
 * means "no entry". The previous process's connections come next, sorted by key. Each core takes
 * further entries a chunk at a time and keeps its own free list, so no two cores write the same
 * entry. An entry is written when a connection is established and when it ends, never for a
 * packet. */
#pragma once

#include "dataplane/net/link.h"

enum { RECORD_CHUNK_ENTRIES = 512 };

struct record_entry {
    uint64_t key;            /* connection_key: the peer's address and port, and the local port */
    uint8_t mac[MAC_LENGTH]; /* of the next hop */
    uint16_t unused;
    uint32_t checksum; /* 0 while the entry is free */
    uint32_t next_free;
};

static_assert(sizeof(struct record_entry) == 24, "this is a stored format");

struct record {
    struct record_entry *entries;
    uint32_t stale_count; /* entries 1 to stale_count were left by the previous process */
    /* Returns the first of RECORD_CHUNK_ENTRIES new, zeroed entries, or 0 if there is no room. Any
     * core may call it. */
    uint32_t (*grow)(void);
};

/* Returns whether the entry is in use, is undamaged, and was written for that local address. */
bool record_entry_is_valid(const struct record_entry *entry, uint32_t local_address);
/* Orders entries by key, for qsort and bsearch. */
int record_entry_compare(const void *left, const void *right);

struct connection;

/* Both do nothing if the stack has no record. */
void record_add(struct connection *connection);
void record_remove(struct connection *connection);
