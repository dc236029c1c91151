#include "control/daemon/log_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

#include "control/daemon/account.h"
#include "control/daemon/system_log.h"
#include "core/base/log.h"
#include "core/runtime/settings/setting.h"
#include "dataplane/loop/clock.h"

enum { PREFIX_MAX = 80, US_PER_MS = 1000, US_PER_S = 1000 * 1000, FILE_MODE = 0640 };

static char *path;
static bool was_lost; /* the last line could not go to the file */

static const char *const levels[] = {"debug", "verbose", "notice", "warning", "nothing", NULL};
static const struct setting settings[] = {
    {.name = "logfile",
     .type = SETTING_TEXT,
     .flags = SETTING_AT_START | SETTING_PROTECTED,
     .text = &path,
     .initial = "",
     .help = "The file that the log is appended to; \"\" for standard output."},
    {.name = "loglevel",
     .type = SETTING_CHOICE,
     .number = &log_threshold,
     .choices = levels,
     .initial = "notice",
     .help = "The least important lines to log. DPDK's own come with `verbose`."},
};
REGISTER_SETTINGS(settings)

bool log_file_is_standard_output(void)
{
    return !path[0];
}

static int open_log(void)
{
    return path[0] ? account_open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, FILE_MODE)
                   : STDOUT_FILENO;
}

static void write_line(enum log_level level, const char *line)
{
    system_log_write(level, line);
    int64_t now_us = clock_unix_us();
    struct tm local;
    char date[PREFIX_MAX / 2], prefix[PREFIX_MAX];
    (void)strftime(date, sizeof date, "%d %b %Y %H:%M:%S",
                   localtime_r(&(time_t){now_us / US_PER_S}, &local));
    (void)snprintf(prefix, sizeof prefix, "%d:M %s.%03d %c ", getpid(), date,
                   (int)(now_us % US_PER_S / US_PER_MS), ".-*##"[level]);
    struct iovec parts[] = {{prefix, strlen(prefix)}, {(char *)line, strlen(line)}, {"\n", 1}};
    int descriptor = open_log();
    bool is_lost = descriptor < 0;
    if (__atomic_exchange_n(&was_lost, is_lost, __ATOMIC_RELAXED) < is_lost)
        dprintf(STDERR_FILENO, "mayflyd: Cannot open the logfile %s, so the log is here: %s\n",
                path, strerror(errno));
    /* There is nowhere to report a failure. */
    (void)!writev(is_lost ? STDERR_FILENO : descriptor, parts, ARRAY_COUNT(parts));
    if (path[0] && !is_lost)
        close(descriptor);
}

bool log_file_start(struct buffer *error)
{
    int descriptor = open_log();
    if (descriptor < 0) {
        buffer_printf(error, "Cannot open the logfile %s: %s", path, strerror(errno));
        return false;
    }
    if (path[0])
        close(descriptor);
    tzset();
    log_set_sink(write_line);
    return true;
}
