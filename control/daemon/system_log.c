#include "control/daemon/system_log.h"

#include <syslog.h>

#include "core/runtime/settings/setting.h"

static int64_t is_enabled, facility;
static char *identity;

static const char *const facility_names[] = {"user",   "daemon", "local0", "local1",
                                             "local2", "local3", "local4", "local5",
                                             "local6", "local7", NULL};
static const int facilities[] = {LOG_USER,   LOG_DAEMON, LOG_LOCAL0, LOG_LOCAL1, LOG_LOCAL2,
                                 LOG_LOCAL3, LOG_LOCAL4, LOG_LOCAL5, LOG_LOCAL6, LOG_LOCAL7};

static const struct setting settings[] = {
    {.name = "syslog-enabled",
     .type = SETTING_BOOLEAN,
     .flags = SETTING_AT_START,
     .number = &is_enabled,
     .initial = "no",
     .help = "Whether the log is also sent to syslog."},
    {.name = "syslog-ident",
     .type = SETTING_TEXT,
     .flags = SETTING_AT_START,
     .text = &identity,
     .initial = "mayfly",
     .help = "Program name in syslog messages."},
    {.name = "syslog-facility",
     .type = SETTING_CHOICE,
     .flags = SETTING_AT_START,
     .number = &facility,
     .choices = facility_names,
     .initial = "local0",
     .help = "Facility of syslog messages."},
};
REGISTER_SETTINGS(settings)

/* openlog is called for each line, because DPDK also calls it, with a different name. */
void system_log_write(enum log_level level, const char *line)
{
    static const int priorities[] = {LOG_DEBUG, LOG_INFO, LOG_NOTICE, LOG_WARNING, LOG_WARNING};
    if (!is_enabled)
        return;
    openlog(identity, LOG_PID, facilities[facility]);
    syslog(priorities[level], "%s", line);
}
