#include "control/daemon/log_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

#include "core/base/log.h"
#include "core/settings/setting.h"
#include "dataplane/loop/clock.h"

enum { PREFIX_MAX = 80, US_PER_MS = 1000, US_PER_S = 1000 * 1000, FILE_MODE = 0640 };

static char *path;

static const char *const levels[] = {"debug", "verbose", "notice", "warning", "nothing", NULL};
static const struct setting settings[] = {
    {"logfile", SETTING_TEXT, SETTING_AT_START | SETTING_PROTECTED, .text = &path, .initial = "",
     .help = "The file that the log is appended to; \"\" for standard output."},
    {"loglevel", SETTING_CHOICE, .number = &log_threshold, .choices = levels, .initial = "notice",
     .help = "The least important lines to log. DPDK's own come with `verbose`."},
};
REGISTER_SETTINGS(settings)

bool log_file_is_standard_output(void)
{
    return !path[0];
}

static int open_log(void)
{
    return path[0] ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, FILE_MODE)
                   : STDOUT_FILENO;
}

static void write_line(enum log_level level, const char *line)
{
    int64_t now_us = clock_unix_us();
    struct tm local;
    char date[PREFIX_MAX / 2], prefix[PREFIX_MAX];
    (void)strftime(date, sizeof date, "%d %b %Y %H:%M:%S",
                   localtime_r(&(time_t){now_us / US_PER_S}, &local));
    (void)snprintf(prefix, sizeof prefix, "%d:M %s.%03d %c ", getpid(), date,
                   (int)(now_us % US_PER_S / US_PER_MS), ".-*##"[level]);
    struct iovec parts[] = {{prefix, strlen(prefix)}, {(char *)line, strlen(line)}, {"\n", 1}};
    int descriptor = open_log();
    if (descriptor < 0)
        return;
    (void)!writev(descriptor, parts, ARRAY_COUNT(parts)); /* there is nowhere to report a failure */
    if (path[0])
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
