#include "core/replication/settings.h"

#include "core/journal/journal.h"
#include "core/replication/gate.h"
#include "core/replication/resolver.h"
#include "core/settings/setting.h"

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
    {"masterauth", SETTING_TEXT, SETTING_SECRET, "primaryauth", .text = OF(password), .initial = "",
     .help = "The password that a replica gives its primary."},
    {"masteruser", SETTING_TEXT, SETTING_SECRET, "primaryuser", .text = OF(user), .initial = "",
     .help = "The user that goes with masterauth; empty for the default one."},
    {"replica-announce-ip", SETTING_TEXT, 0, "slave-announce-ip", .text = OF(announced_address),
     .initial = "", .parse = check_address,
     .help = "The address under which the primary lists this replica; empty for the one it sees."},
    {"replica-announce-port", SETTING_INTEGER, 0, "slave-announce-port",
     .number = OF(announced_port), .initial = "0", .max = UINT16_MAX,
     .help = "The port under which the primary lists this replica; 0 for `port`."},
    {"replica-announced", SETTING_BOOLEAN, .number = OF(is_announced), .initial = "yes",
     .help = "Whether Sentinel tells clients of this replica."},
    {"replica-priority", SETTING_INTEGER, 0, "slave-priority", .number = OF(priority),
     .initial = "100", .max = INT32_MAX,
     .help = "Sentinel promotes the replica with the lowest number, but never one with 0."},
    {"replica-read-only", SETTING_BOOLEAN, 0, "slave-read-only", .number = OF(is_read_only),
     .initial = "yes", .help = "Whether a replica refuses its clients' writes."},
    {"replica-serve-stale-data", SETTING_BOOLEAN, 0, "slave-serve-stale-data",
     .number = OF(serves_stale_data), .initial = "yes",
     .help = "Whether a replica answers reads while its link to the primary is down."},
    {"repl-timeout", SETTING_INTEGER, .number = OF(timeout_s), .initial = "60", .min = 1,
     .max = INT32_MAX, .help = "Seconds of silence after which either end gives up a link."},
    {"repl-ping-replica-period", SETTING_INTEGER, 0, "repl-ping-slave-period",
     .number = OF(ping_period_s), .initial = "10", .min = 1, .max = INT32_MAX,
     .help = "Seconds between a primary's pings. Keep it below the replicas' repl-timeout."},
    {"repl-backlog-size", SETTING_BYTES, .number = OF(backlog_bytes), .initial = "16mb", .min = 1,
     .max = INT64_MAX, .changed = backlog_changed,
     .help = "How much of the stream is kept for replicas that come back."},
    {"repl-backlog-ttl", SETTING_INTEGER, .number = OF(backlog_life_s), .initial = "3600",
     .max = INT32_MAX,
     .help = "Seconds without replicas after which a primary drops its backlog; 0 for never."},
    {"min-replicas-to-write", SETTING_INTEGER, 0, "min-slaves-to-write", .number = OF(replicas_min),
     .initial = "0", .max = INT32_MAX, .changed = replication_gate_review,
     .help = "A primary refuses writes while it has fewer good replicas."},
    {"min-replicas-max-lag", SETTING_INTEGER, 0, "min-slaves-max-lag", .number = OF(lag_max_s),
     .initial = "10", .max = INT32_MAX, .changed = replication_gate_review,
     .help = "A replica is good if it has acknowledged within so many seconds."},
};
REGISTER_SETTINGS(settings)
