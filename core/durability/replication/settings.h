/* The replication settings, except for `replicaof` (role.h). */
#pragma once

#include "core/base/base.h"

extern struct replication_settings {
    char *password, *user, *announced_address;
    int64_t announced_port, is_announced, priority;
    int64_t is_read_only, serves_stale_data;
    int64_t timeout_s, ping_period_s;
    int64_t backlog_bytes, backlog_ttl_s;
    int64_t replicas_min, lag_max_s;
} replication_settings;

static inline uint64_t replication_timeout_ns(void)
{
    return (uint64_t)LOAD_RELAXED(replication_settings.timeout_s) * NS_PER_S;
}

/* Returns how many good replicas a write needs, or 0 if that is not checked. */
static inline int64_t replication_quorum(void)
{
    return LOAD_RELAXED(replication_settings.lag_max_s)
               ? LOAD_RELAXED(replication_settings.replicas_min)
               : 0;
}
