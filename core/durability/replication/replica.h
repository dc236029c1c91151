/* This server's replicas. Each is a client, and is fed by that client's core (feed.h); the register
 * of them serves any thread. */
#pragma once

#include "core/base/buffer_chain.h"
#include "core/durability/replication/backlog.h"
#include "core/durability/snapshot/snapshot.h"
#include "core/engine/client/client.h"
#include "core/runtime/resolver.h"

enum replica_state {
    REPLICA_INTRODUCES_ITSELF,
    REPLICA_RESUMES,
    REPLICA_AWAITS_CUT,
    REPLICA_AWAITS_LENGTH, /* its snapshot is being gathered */
    REPLICA_GETS_SNAPSHOT,
    REPLICA_LOADS, /* the stream must not follow the end mark before it has acknowledged */
    REPLICA_IS_ONLINE,
};

struct replica {
    struct client *client;
    /* What it has said of itself. */
    char address[HOST_NAME_BYTES_MAX + 1];
    uint16_t port;
    bool takes_end_mark, takes_new_id, wants_snapshot_only;
    bool is_ancient; /* it has asked with SYNC, and never acknowledges */

    /* Other threads read these within replicas_visit. */
    enum replica_state state;
    uint64_t acked_offset, acked_ns;
    bool is_reading; /* `reader` is open */
    struct journal_reader reader;

    struct backlog_state start; /* where its stream starts; set at the cut, before `is_cut` */
    bool is_cut;
    struct snapshot_sink sink;
    struct buffer_chain sync_buffer;
    char mark[REPLICATION_ID_LENGTH + 1];
    uint64_t progress_ns, soft_since_ns;
    struct cds_list_head in_register, in_core;
};

/* Made at the first call. NULL if memory has run out. */
struct replica *replica_of(struct client *client);
/* From now on the client is a replica, which is fed and is sent nothing else. */
void replica_enrol(struct replica *replica, enum replica_state state);

void replicas_visit(void (*visit)(const struct replica *replica, void *context), void *context);
/* Has all of them looked at. */
void replicas_wake(void);
int64_t replicas_count(void);
/* Those that are online and have acknowledged that offset. */
int64_t replicas_count_at(uint64_t offset);
/* Those that have acknowledged within min-replicas-max-lag, as of the last recount. */
int64_t replicas_good_count(void);
void replicas_recount(void);

static inline uint64_t replica_lag_s(const struct replica *replica, uint64_t now_ns)
{
    uint64_t acked_ns = LOAD_RELAXED(replica->acked_ns);
    return now_ns > acked_ns ? (now_ns - acked_ns) / NS_PER_S : 0;
}
