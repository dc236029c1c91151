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

enum { S_PER_MINUTE = 60, S_PER_HOUR = 3600, S_PER_DAY = 86400 };

static char *path;
static long utc_offset_s; /* the time zone's offset when the last ordinary line was logged */
static bool was_lost;     /* the file could not be opened for the last line */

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
     .help = "Minimum severity of logged messages. `verbose` includes DPDK's messages."},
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

/* The date is calculated here because localtime_r and gmtime_r both take a lock. */
static void format_prefix(char prefix[static PREFIX_MAX], enum log_level level)
{
    static const char months[] = "JanFebMarAprMayJunJulAugSepOctNovDec";
    static const int month_days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    int64_t now_us = clock_unix_us(), now_s = now_us / US_PER_S + LOAD_RELAXED(utc_offset_s);
    int day = (int)(now_s / S_PER_DAY), second = (int)(now_s % S_PER_DAY), year = 1970;
    size_t month = 0;
    for (int days; day >= (days = month_days[month] + (month == 1 && __isleap(year)));) {
        day -= days;
        month = (month + 1) % ARRAY_COUNT(month_days);
        year += month == 0;
    }
    (void)snprintf(prefix, PREFIX_MAX, "%d:M %02d %.3s %d %02d:%02d:%02d.%03d %c ", getpid(),
                   day + 1, months + 3 * month, year, second / S_PER_HOUR,
                   second % S_PER_HOUR / S_PER_MINUTE, second % S_PER_MINUTE,
                   (int)(now_us % US_PER_S / US_PER_MS), ".-*##"[level]);
}

/* Writes the line to the result of open_log, or to standard error if that failed. */
static void write_and_close(int descriptor, enum log_level level, const char *line)
{
    char prefix[PREFIX_MAX];
    format_prefix(prefix, level);
    struct iovec parts[] = {{prefix, strlen(prefix)}, {(char *)line, strlen(line)}, {"\n", 1}};
    /* There is nowhere to report a failure. */
    (void)!writev(descriptor < 0 ? STDERR_FILENO : descriptor, parts, ARRAY_COUNT(parts));
    if (path[0] && descriptor >= 0)
        close(descriptor);
}

static void write_line(enum log_level level, const char *line)
{
    system_log_write(level, line);
    struct tm local;
    if (localtime_r(&(time_t){clock_unix_us() / US_PER_S}, &local))
        STORE_RELAXED(utc_offset_s, local.tm_gmtoff);
    int descriptor = open_log();
    bool is_lost = descriptor < 0;
    if (__atomic_exchange_n(&was_lost, is_lost, __ATOMIC_RELAXED) < is_lost)
        dprintf(STDERR_FILENO, "mayflyd: Cannot open the logfile %s, so the log is here: %s\n",
                path, strerror(errno));
    write_and_close(descriptor, level, line);
}

void log_file_write_from_signal(const char *line)
{
    write_and_close(open_log(), LOG_LEVEL_WARNING, line);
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
