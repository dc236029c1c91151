#include "control/daemon/account.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/base/log.h"
#include "core/durability/aof/aof.h"
#include "core/durability/storage/save.h"
#include "core/runtime/module.h"
#include "core/runtime/settings/setting.h"
#include "core/runtime/thread.h"

static char *name;
static bool is_prepared;
static uid_t user;
static gid_t group;

static const char *check_name(struct bytes value)
{
    char text[LOGIN_NAME_MAX];
    (void)snprintf(text, sizeof text, "%.*s", BYTES_SHOWN(value, sizeof text));
    return !value.length || getpwnam(text) ? NULL : "there is no such account";
}

static const struct setting settings[] = {
    {.name = "run-as",
     .type = SETTING_TEXT,
     .flags = SETTING_AT_START | SETTING_PROTECTED | SETTING_LAST_COUNTS,
     .text = &name,
     .initial = "",
     .parse = check_name,
     .help = "Account that the daemon switches to once the device is open; \"\" keeps the current "
             "one."},
};
REGISTER_SETTINGS(settings)

static bool refuse(struct buffer *error, const char *cause)
{
    buffer_printf(error, "Cannot run as ");
    buffer_append_escaped(error, bytes_of(name));
    buffer_printf(error, ": %s", cause);
    return false;
}

bool account_prepare(struct buffer *error)
{
    assert(on_main_thread());
    if (!name[0])
        return true;
    const struct passwd *entry = getpwnam(name);
    if (!entry)
        return refuse(error, "there is no such account");
    user = entry->pw_uid;
    group = entry->pw_gid;
    if (user == geteuid())
        return true;
    if (initgroups(name, group) != 0)
        return refuse(error, "only root can change its account");
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    /* Resetting a vfio device may map hugepages again, and only root may exceed this limit. */
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
    is_prepared = true;
    return true;
}

/* Returns the parent-death signal, which the kernel clears whenever a thread's credentials
 * change. */
static int parent_death_signal(void)
{
    int number = 0;
    prctl(PR_GET_PDEATHSIG, &number);
    return number;
}

int account_open(const char *path, int flags, mode_t mode)
{
    if (!is_prepared || geteuid() == user)
        return open(path, flags, mode);
    int death_signal = parent_death_signal();
    setfsgid(group);
    setfsuid(user);
    int descriptor = open(path, flags, mode);
    setfsuid(geteuid());
    setfsgid(getegid());
    prctl(PR_SET_PDEATHSIG, death_signal);
    return descriptor;
}

static bool has_capabilities(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    syscall(SYS_capget, &header, sets);
    return sets[0].permitted || sets[1].permitted;
}

/* Leaving root drops every thread's capabilities, unless a securebits flag prevents that. */
static bool check_capabilities(struct buffer *error)
{
    return user == 0 || !has_capabilities() ||
           refuse(error, "it would keep its capabilities; start it as plain root");
}

static bool check_directory(struct buffer *error)
{
    if (access(".", R_OK | W_OK | X_OK) == 0)
        return true;
    char path[PATH_MAX];
    struct buffer cause = {0};
    buffer_printf(&cause, "it cannot write to %s, which is `dir`; give it a folder of its own",
                  getcwd(path, sizeof path) ? path : ".");
    /* If the account cannot search the directory, it cannot tell whether there is data to load. */
    bool is_needed = save_has_points() || aof_is_wanted() || access(".", X_OK) != 0;
    if (is_needed)
        refuse(error, buffer_string(&cause));
    else
        log_line(LOG_LEVEL_WARNING, "Nothing can be saved as %s: %s", name, buffer_string(&cause));
    buffer_free(&cause);
    return !is_needed;
}

/* Switches every thread to the account, permanently. */
static bool switch_account(struct buffer *error)
{
    if (!is_prepared)
        return true;
    int death_signal = parent_death_signal();
    /* The C library applies these calls to every thread. */
    if (setresgid(group, group, group) != 0 || setresuid(user, user, user) != 0)
        return refuse(error, strerror(errno));
    prctl(PR_SET_PDEATHSIG, death_signal);
    if (!check_capabilities(error) || !check_directory(error))
        return false;
    log_line(LOG_LEVEL_NOTICE, "Running as %s", name);
    return true;
}
MODULE(run_as, .start = switch_account)
