#include "core/durability/replication/settings.h"

#include "core/durability/replication/gate.h"
#include "core/runtime/resolver.h"
#include "core/runtime/settings/setting.h"
#include "core/store/journal/journal.h"

struct replication_settings replication_settings;

static void backlog_changed(void)
{
    journal_set_backlog(replica_journal, (uint64_t)replication_settings.backlog_bytes);
}

static const char *check_address(struct bytes value)
{
    return !value.length || resolver_accepts(value) ? NULL : "it must be a host's name or address";
}

#define OF(field) &replication_settings.field

static const struct setting settings[] = {
    {.name = "masterauth",
     .type = SETTING_TEXT,
     .flags = SETTING_SECRET,
     .alias = "primaryauth",
     .text = OF(password),
     .initial = "",
     .help = "Password with which a replica authenticates to its primary."},
    {.name = "masteruser",
     .type = SETTING_TEXT,
     .flags = SETTING_SECRET,
     .alias = "primaryuser",
     .text = OF(user),
     .initial = "",
     .help = "User as which a replica authenticates to its primary; empty for the default user."},
    {.name = "replica-announce-ip",
     .type = SETTING_TEXT,
     .alias = "slave-announce-ip",
     .text = OF(announced_address),
     .initial = "",
     .parse = check_address,
     .help = "The address under which the primary lists this replica; empty for the one it sees."},
    {.name = "replica-announce-port",
     .type = SETTING_INTEGER,
     .alias = "slave-announce-port",
     .number = OF(announced_port),
     .initial = "0",
     .max = UINT16_MAX,
     .help = "The port under which the primary lists this replica; 0 for `port`."},
    {.name = "replica-announced",
     .type = SETTING_BOOLEAN,
     .number = OF(is_announced),
     .initial = "yes",
     .help = "Whether Sentinel tells clients of this replica."},
    {.name = "replica-priority",
     .type = SETTING_INTEGER,
     .alias = "slave-priority",
     .number = OF(priority),
     .initial = "100",
     .max = INT32_MAX,
     .help =
         "Priority of this replica for Sentinel, which promotes the lowest number but never 0."},
    {.name = "replica-read-only",
     .type = SETTING_BOOLEAN,
     .alias = "slave-read-only",
     .number = OF(is_read_only),
     .initial = "yes",
     .changed = replication_gate_update,
     .help = "Whether a replica refuses its clients' writes."},
    {.name = "replica-serve-stale-data",
     .type = SETTING_BOOLEAN,
     .alias = "slave-serve-stale-data",
     .number = OF(serves_stale_data),
     .initial = "yes",
     .help = "Whether a replica answers reads while its link to the primary is down."},
    {.name = "repl-timeout",
     .type = SETTING_INTEGER,
     .number = OF(timeout_s),
     .initial = "60",
     .min = 1,
     .max = INT32_MAX,
     .help = "Seconds of silence after which either end closes a replication link."},
    {.name = "repl-ping-replica-period",
     .type = SETTING_INTEGER,
     .alias = "repl-ping-slave-period",
     .number = OF(ping_period_s),
     .initial = "10",
     .min = 1,
     .max = INT32_MAX,
     .help = "Seconds between a primary's pings. Keep it below the replicas' repl-timeout."},
    {.name = "repl-backlog-size",
     .type = SETTING_BYTES,
     .number = OF(backlog_bytes),
     .initial = "16mb",
     .min = 1,
     .max = INT64_MAX,
     .changed = backlog_changed,
     .help = "Bytes of the replication stream kept for replicas that reconnect."},
    {.name = "repl-backlog-ttl",
     .type = SETTING_INTEGER,
     .number = OF(backlog_ttl_s),
     .initial = "3600",
     .max = INT32_MAX,
     .help = "Seconds without replicas after which a primary drops its backlog; 0 for never."},
    {.name = "min-replicas-to-write",
     .type = SETTING_INTEGER,
     .alias = "min-slaves-to-write",
     .number = OF(replicas_min),
     .initial = "0",
     .max = INT32_MAX,
     .changed = replication_gate_update,
     .help = "Minimum number of good replicas that a primary needs to accept writes."},
    {.name = "min-replicas-max-lag",
     .type = SETTING_INTEGER,
     .alias = "min-slaves-max-lag",
     .number = OF(lag_max_s),
     .initial = "10",
     .max = INT32_MAX,
     .changed = replication_gate_update,
     .help = "Seconds within which a replica must have acknowledged to count for "
             "min-replicas-to-write."},
};
REGISTER_SETTINGS(settings)
