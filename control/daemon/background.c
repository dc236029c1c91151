#include "control/daemon/background.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/runtime/settings/setting.h"
#include "core/runtime/thread.h"

enum supervision { UNSUPERVISED, BY_UPSTART, BY_SYSTEMD, BY_WHICHEVER };

static int64_t daemonizes, supervision;
static int to_parent = -1;

static const char *const supervisors[] = {"no", "upstart", "systemd", "auto", NULL};
static const struct setting settings[] = {
    {.name = "daemonize",
     .type = SETTING_BOOLEAN,
     .flags = SETTING_AT_START,
     .number = &daemonizes,
     .initial = "no",
     .help = "Whether the daemon moves to the background once ready. It then needs logfile to keep "
             "a log."},
    {.name = "supervised",
     .type = SETTING_CHOICE,
     .flags = SETTING_AT_START,
     .number = &supervision,
     .choices = supervisors,
     .initial = "no",
     .help = "The service manager. With systemd, daemonize is ignored. A Type=notify unit is "
             "always told of readiness."},
};
REGISTER_SETTINGS(settings)

static bool is_under_upstart(void)
{
    return (supervision == BY_UPSTART || supervision == BY_WHICHEVER) && getenv("UPSTART_JOB");
}

static void wait_for_start(pid_t daemon, int from_daemon)
{
    char sign;
    if (read(from_daemon, &sign, 1) == 1)
        _exit(EXIT_SUCCESS);
    waitpid(daemon, NULL, 0);
    _exit(EXIT_FAILURE);
}

bool background_begin(struct buffer *error)
{
    assert(on_main_thread());
    if (!daemonizes || supervision == BY_SYSTEMD || getenv("NOTIFY_SOCKET") || is_under_upstart())
        return true;
    int ends[2];
    pid_t daemon = pipe2(ends, O_CLOEXEC) ? -1 : fork();
    if (daemon < 0) {
        buffer_printf(error, "Cannot go into the background: %s", strerror(errno));
        return false;
    }
    close(ends[daemon > 0]);
    if (daemon > 0)
        wait_for_start(daemon, ends[0]);
    to_parent = ends[1];
    setsid();
    return true;
}

void background_report_ready(void)
{
    if (is_under_upstart())
        (void)raise(SIGSTOP); /* This is how a job with `expect stop` reports that it is ready. */
    if (to_parent < 0)
        return;
    int nothing = open("/dev/null", O_RDWR);
    for (int standard = STDIN_FILENO; nothing >= 0 && standard <= STDERR_FILENO; standard++)
        dup2(nothing, standard);
    if (nothing > STDERR_FILENO)
        close(nothing);
    (void)!write(to_parent, "", 1);
    close(to_parent);
    to_parent = -1;
}
