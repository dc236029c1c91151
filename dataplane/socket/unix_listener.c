#include "dataplane/socket/unix_listener.h"

#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "core/base/log.h"
#include "core/runtime/settings/setting.h"
#include "dataplane/socket/unix_path.h"

static char *path, *group_name;
static mode_t permissions;
static char bound_path[PATH_MAX];

static const char *parse_permissions(struct bytes value)
{
    mode_t parsed = 0;
    size_t count = 0;
    while (count < value.length && value.data[count] >= '0' && value.data[count] <= '7' &&
           parsed <= ACCESSPERMS)
        parsed = parsed * 8 + (mode_t)(value.data[count++] - '0');
    if (!count || count < value.length || parsed > ACCESSPERMS)
        return "expected permissions in octal, such as 770";
    permissions = parsed;
    return NULL;
}

static void format_permissions(struct buffer *out)
{
    buffer_printf(out, "%o", permissions);
}

static const struct setting settings[] = {
    {.name = "unixsocket",
     .type = SETTING_TEXT,
     .flags = SETTING_AT_START,
     .text = &path,
     .initial = "",
     .help = "Path of a Unix socket for clients, which count as loopback clients."},
    {.name = "unixsocketperm",
     .type = SETTING_CUSTOM,
     .flags = SETTING_AT_START,
     .initial = "0",
     .parse = parse_permissions,
     .format = format_permissions,
     .help = "Permissions of the Unix socket, in octal; 0 for its owner only."},
    {.name = "unixsocketgroup",
     .type = SETTING_TEXT,
     .flags = SETTING_AT_START,
     .text = &group_name,
     .initial = "",
     .help = "Group that owns the Unix socket, if not the daemon's."},
};
REGISTER_SETTINGS(settings)

bool unix_listener_is_wanted(void)
{
    return path[0];
}

/* Binds and listens. Returns NULL or an error message. No client can connect before the file has
 * its group. */
static const char *listen_at_path(int descriptor)
{
    const struct group *group = group_name[0] ? getgrnam(group_name) : NULL;
    if (group_name[0] && !group)
        return "unixsocketgroup names no group";
    const char *obstacle = unix_path_make_free(path);
    if (obstacle)
        return obstacle;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, path, strlen(path));
    mode_t old_mask = umask(~(permissions ? permissions : S_IRWXU) & ACCESSPERMS);
    bool is_bound = bind(descriptor, (struct sockaddr *)&address, sizeof address) == 0;
    umask(old_mask);
    if (!is_bound || !realpath(path, bound_path) ||
        (group && lchown(path, (uid_t)-1, group->gr_gid)) || listen(descriptor, SOMAXCONN))
        return strerror(errno);
    return NULL;
}

int unix_listener_open(struct buffer *error)
{
    int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    const char *cause = descriptor < 0 ? strerror(errno) : listen_at_path(descriptor);
    if (!cause) {
        log_line(LOG_LEVEL_NOTICE, "Listening on %s", bound_path);
        return descriptor;
    }
    buffer_printf(error, "Cannot listen on the unixsocket %s: %s", path, cause);
    if (descriptor >= 0)
        close(descriptor);
    return -1;
}

void unix_listener_remove(void)
{
    if (bound_path[0])
        unlink(bound_path);
    bound_path[0] = '\0';
}
