/* `mayflyctl config check` and `config reload`. */
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "control/ctl/client.h"
#include "control/ctl/display.h"

/* Only mayflyd knows the settings, so this executes `mayflyd --check`. It looks for the program in
 * mayflyctl's own directory, then in ../sbin, and then in the PATH. */
static enum exit_code check_file(const char *file)
{
    static const char *const places[] = {"mayflyd", "../sbin/mayflyd"};
    char absolute[PATH_MAX], own[PATH_MAX], program[2 * PATH_MAX];
    if (!realpath(file, absolute)) {
        display_error("cannot read %s: %s", file, strerror(errno));
        return EXIT_REFUSED;
    }
    char *command[] = {"mayflyd", "--check", "--json", absolute, NULL};
    if (!display_as_json)
        memmove(command + 2, command + 3, 2 * sizeof *command);
    const char *folder = realpath("/proc/self/exe", own) ? dirname(own) : NULL;
    for (size_t i = 0; folder && i < ARRAY_COUNT(places); i++) {
        (void)snprintf(program, sizeof program, "%s/%s", folder, places[i]);
        execv(program, command);
    }
    execvp(command[0], command);
    display_error("cannot run mayflyd, which checks files: %s", strerror(errno));
    return EXIT_REFUSED;
}

static enum exit_code check(json_t *request, json_t **result)
{
    const char *file = ctl_text(request, "file");
    return file ? check_file(file) : client_ask(request, result);
}

static const struct ctl_command commands[] = {
    {.name = "config check",
     .summary = "Check a config file, and warn about likely mistakes",
     .details = "Checking a FILE needs no running daemon and starts nothing. Without FILE, the "
                "daemon checks its own config file, its command line and its current TTL rules.",
     .arguments = {{.name = "file",
                    .value = "FILE",
                    .help = "The config file to check",
                    .flags = CTL_OPTIONAL | CTL_PATH}},
     .run = check,
     .example = "config check /etc/mayfly/mayfly.conf"},
    {.name = "config reload",
     .summary = "Apply what has changed in the config file",
     .details = "The changes are applied atomically, and those that need a restart are listed. TLS "
                "certificates are read again. SIGHUP has the same effect."},
};
REGISTER_CTL_COMMANDS(commands)
