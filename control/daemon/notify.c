#include "control/daemon/notify.h"

#include <stdlib.h>
#include <systemd/sd-daemon.h>

#include "control/daemon/watchdog.h"
#include "core/durability/snapshot/loading.h"
#include "core/runtime/stats/info.h"

static enum { STARTING, LOADING, READY } state;

void notify_housekeeping(void)
{
    if (state == READY) {
        watchdog_housekeeping();
    } else if (loading_is_on()) {
        if (state == STARTING)
            sd_notify(0, "STATUS=Loading the stored data");
        state = LOADING;
    } else {
        sd_notify(0, "READY=1\nSTATUS=Serving");
        state = READY;
    }
}

void notify_stopping(void)
{
    sd_notify(0, "STOPPING=1\nSTATUS=Stopping");
    watchdog_stop();
}

static void write_supervisor(struct buffer *out)
{
    info_line(out, "process_supervised:%s", secure_getenv("NOTIFY_SOCKET") ? "systemd" : "no");
}
INFO_WRITER(supervisor_writer, "server", .write = write_supervisor)
