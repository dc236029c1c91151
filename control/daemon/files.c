#include "control/daemon/files.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/log.h"
#include "core/runtime/settings/setting.h"

static char *pidfile;
static bool pidfile_written;

static const char *change_directory(struct bytes value)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%.*s", BYTES_SHOWN(value, sizeof path - 1));
    if (strlen(path) != value.length)
        return "that is not a path";
    /* Skip chdir for ".", because staying in the directory should need no permission. */
    return strcmp(path, ".") == 0 || chdir(path) == 0 ? NULL : strerrordesc_np(errno);
}

static void format_directory(struct buffer *out)
{
    char path[PATH_MAX];
    if (getcwd(path, sizeof path))
        buffer_append(out, bytes_of(path));
}

static const struct setting settings[] = {
    {.name = "dir",
     .type = SETTING_CUSTOM,
     .flags = SETTING_PROTECTED,
     .initial = ".",
     .parse = change_directory,
     .format = format_directory,
     .help = "Working directory, which is the base of all other relative paths."},
    {.name = "pidfile",
     .type = SETTING_TEXT,
     .flags = SETTING_AT_START | SETTING_PROTECTED,
     .text = &pidfile,
     .initial = "",
     .help = "File that holds the process ID while the server runs."},
};
REGISTER_SETTINGS(settings)

void files_keep_private(void)
{
    umask(umask(S_IRWXO) | S_IWGRP | S_IRWXO);
}

void pidfile_write(void)
{
    if (!pidfile[0])
        return;
    FILE *file = fopen(pidfile, "we");
    if (file) {
        (void)fprintf(file, "%d\n", getpid());
        pidfile_written = fclose(file) == 0;
    }
    if (!pidfile_written)
        log_line(LOG_LEVEL_WARNING, "Cannot write the pidfile %s: %s", pidfile, strerror(errno));
}

void pidfile_remove(void)
{
    if (pidfile_written)
        unlink(pidfile);
}
