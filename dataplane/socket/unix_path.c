#include "dataplane/socket/unix_path.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

const char *unix_path_make_free(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path)
        return "the path is too long for a socket";
    memcpy(address.sun_path, path, strlen(path));
    struct stat file;
    if (lstat(path, &file) != 0)
        return errno == ENOENT ? NULL : strerror(errno);
    if (!S_ISSOCK(file.st_mode))
        return "a file that is not a socket is in the way";
    /* A live listener refuses a datagram socket for its type, and so never notices the probe. */
    int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return strerror(errno);
    int cause = connect(probe, (struct sockaddr *)&address, sizeof address) ? errno : EPROTOTYPE;
    close(probe);
    if (cause == EPROTOTYPE)
        return "another process is listening on it";
    if (cause != ECONNREFUSED)
        return strerror(cause);
    return unlink(path) == 0 ? NULL : strerror(errno);
}
