#include "control/config/foreign.h"

#define AT_A_SIGNAL "a signal saves a snapshot only if there are `save` points; set some"

// clang-format off
static const struct foreign_setting settings[] = {
    {"aof-disable-auto-gc", "no", "Mayfly deletes old append-only files after a rewrite"},
    {"aof-timestamp-enabled", "no",
     "the append-only file has no timestamps, so it cannot be restored to a point in time"},
    {"bind-source-addr", "", "connections to other servers would leave from another address"},
    {"cluster-enabled", "no", "Mayfly has no cluster mode; shard with twemproxy"},
    {"import-mode", "no", "keys would expire and be evicted during the import"},
    {"loadmodule", "", "Mayfly has no modules, and would lack this one's data and checks"},
    {"propagation-error-behavior", "ignore",
     "a replica logs a command from its primary that fails, and goes on"},
    {"sentinel", "", "this is a file for Sentinel; run it with redis-sentinel"},
    {"shutdown-on-sigint", "default nosave now force", AT_A_SIGNAL},
    {"shutdown-on-sigterm", "default nosave now force", AT_A_SIGNAL},
    {"socket-mark-id", "0", "packets would lack the mark that the firewall looks for"},
    {"tls-auth-clients-user", "off", "a client's certificate does not choose its user; use AUTH"},
    {"tls-auto-reload-interval", "0",
     "renewed certificates would go unread; run `mayflyctl config reload` after each renewal"},
    {"tls-cluster", "no", "MIGRATE uses TLS only with tls-replication; set that instead"},

    {"commandlog-execution-slower-than", .stands_for = "slowlog-log-slower-than"},
    {"commandlog-slow-execution-max-len", .stands_for = "slowlog-max-len"},

    {"active-defrag-cycle-max"}, {"active-defrag-cycle-min"}, {"active-defrag-cycle-us"},
    {"active-defrag-ignore-bytes"}, {"active-defrag-max-scan-fields"},
    {"active-defrag-threshold-lower"}, {"active-defrag-threshold-upper"}, {"activedefrag"},
    {"activerehashing"}, {"always-show-logo"}, {"aof-load-corrupt-tail-max-size"},
    {"aof-rewrite-cpulist"}, {"aof-rewrite-incremental-fsync"}, {"aof-use-rdb-preamble"},
    {"aof_rewrite_cpulist"}, {"array-slice-size"}, {"array-sparse-kmax"}, {"array-sparse-kmin"},
    {"availability-zone"}, {"bgsave-cpulist"}, {"bgsave_cpulist"}, {"bio-cpulist"}, {"bio_cpulist"},
    {"cluster-allow-pubsubshard-when-down"}, {"cluster-allow-reads-when-down"},
    {"cluster-allow-replica-migration"}, {"cluster-announce-bus-port"},
    {"cluster-announce-client-ipv4"}, {"cluster-announce-client-ipv6"},
    {"cluster-announce-client-port"}, {"cluster-announce-client-tls-port"},
    {"cluster-announce-hostname"}, {"cluster-announce-human-nodename"}, {"cluster-announce-ip"},
    {"cluster-announce-port"}, {"cluster-announce-tls-port"}, {"cluster-blacklist-ttl"},
    {"cluster-compatibility-sample-ratio"}, {"cluster-config-file"},
    {"cluster-config-save-behavior"}, {"cluster-databases"}, {"cluster-link-sendbuf-limit"},
    {"cluster-manual-failover-timeout"}, {"cluster-migration-barrier"}, {"cluster-node-timeout"},
    {"cluster-port"}, {"cluster-preferred-endpoint-type"}, {"cluster-replica-no-failover"},
    {"cluster-replica-validity-factor"}, {"cluster-require-full-coverage"},
    {"cluster-slave-no-failover"}, {"cluster-slave-validity-factor"},
    {"cluster-slot-migration-handoff-max-lag-bytes"}, {"cluster-slot-migration-log-max-len"},
    {"cluster-slot-migration-write-pause-timeout"}, {"cluster-slot-stats-enabled"},
    {"commandlog-large-reply-max-len"}, {"commandlog-large-request-max-len"},
    {"commandlog-reply-larger-than"}, {"commandlog-request-larger-than"}, {"crash-log-enabled"},
    {"crash-memcheck-enabled"}, {"disable-thp"}, {"dual-channel-replication-enabled"},
    {"dynamic-hz"}, {"enable-module-command"}, {"extended-redis-compatibility"}, {"gopher-enabled"},
    {"hash-seed"}, {"ignore-warnings"}, {"io-threads"},
    {"io-threads-do-reads"}, {"jemalloc-bg-thread"}, {"key-memory-histograms"},
    {"latency-tracking-info-percentiles"}, {"lazyfree-lazy-eviction"}, {"lazyfree-lazy-expire"},
    {"lazyfree-lazy-server-del"}, {"lazyfree-lazy-user-del"}, {"lazyfree-lazy-user-flush"},
    {"lfu-decay-time"}, {"lfu-log-factor"}, {"list-max-ziplist-entries"},
    {"list-max-ziplist-value"}, {"locale-collate"}, {"log-format"}, {"log-timestamp-format"},
    {"lookahead"}, {"lua-replicate-commands"}, {"max-new-connections-per-cycle"},
    {"max-new-tls-connections-per-cycle"}, {"maxmemory-eviction-tenacity"}, {"maxmemory-samples"},
    {"mptcp"}, {"no-appendfsync-on-rewrite"}, {"oom-score-adj"}, {"oom-score-adj-values"},
    {"prefetch-batch-max-size"}, {"proc-title-template"}, {"rdb-del-sync-files"},
    {"rdb-save-incremental-fsync"}, {"rdb-version-check"}, {"rdbchecksum"}, {"rdma-bind"},
    {"rdma-completion-vector"}, {"rdma-port"}, {"rdma-rx-size"}, {"repl-disable-tcp-nodelay"},
    {"repl-diskless-load"}, {"repl-diskless-sync"}, {"repl-diskless-sync-delay"},
    {"repl-diskless-sync-max-replicas"}, {"repl-mptcp"}, {"replica-full-sync-buffer-limit"},
    {"replica-ignore-disk-write-errors"}, {"replica-ignore-maxmemory"}, {"replica-lazy-flush"},
    {"sanitize-dump-payload"}, {"server-cpulist"}, {"server_cpulist"}, {"set-proc-title"},
    {"slave-ignore-maxmemory"}, {"slave-lazy-flush"}, {"slot-migration-max-failover-repl-bytes"},
    {"slowlog-entry-max-argc"}, {"slowlog-entry-max-string-len"}, {"stream-idmp-duration"},
    {"stream-idmp-maxsize"}, {"stream-node-max-bytes"}, {"stream-node-max-entries"},
    {"vset-force-single-threaded-execution"},
};
// clang-format on

const struct foreign_setting *foreign_find(struct bytes name)
{
    for (size_t i = 0; i < ARRAY_COUNT(settings); i++)
        if (bytes_is(name, settings[i].name))
            return &settings[i];
    return NULL;
}

bool foreign_is_harmless(const struct foreign_setting *setting, struct bytes word)
{
    if (!setting->harmless || !word.length)
        return true;
    for (const char *at = setting->harmless; *(at += strspn(at, " ")); at += strcspn(at, " "))
        if (strcspn(at, " ") == word.length && strncasecmp(at, word.data, word.length) == 0)
            return true;
    return false;
}

void foreign_offer_names(struct nearest *nearest)
{
    for (size_t i = 0; i < ARRAY_COUNT(settings); i++)
        nearest_consider(nearest, settings[i].name);
}
