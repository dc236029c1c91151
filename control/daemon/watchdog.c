#include "control/daemon/watchdog.h"

#include <signal.h>
#include <systemd/sd-daemon.h>

#include "core/base/log.h"
#include "core/runtime/core.h"
#include "core/runtime/host.h"
#include "core/runtime/mail.h"
#include "core/runtime/thread.h"
#include "dataplane/loop/loop.h"

/* Checks are counted instead of time, so that a pause of the whole machine blames no core. */
enum { CHECKS_PER_TIMEOUT = 4 };

static struct probe {
    struct mail mail;
    bool is_pending;
    unsigned missed_checks;
} probes[CORES_MAX];

static uint64_t next_check_ns;

static void answer(struct mail *mail)
{
    STORE_RELEASE(CONTAINER_OF(mail, struct probe, mail)->is_pending, false);
}

/* Returns false if the core is stuck. */
static bool check_core(unsigned core)
{
    struct probe *probe = &probes[core];
    if (LOAD_ACQUIRE(probe->is_pending))
        return ++probe->missed_checks < CHECKS_PER_TIMEOUT;
    *probe = (struct probe){.mail.deliver = answer, .is_pending = true};
    mail_post(core, &probe->mail);
    return true;
}

void watchdog_housekeeping(void)
{
    assert(on_main_thread());
    uint64_t now_ns = host.monotonic_ns(), timeout_us;
    if (now_ns < next_check_ns)
        return;
    next_check_ns = NEVER_NS;
    if (sd_watchdog_enabled(false, &timeout_us) <= 0)
        return;
    for (unsigned core = 0; core < core_count; core++) {
        if (!check_core(core)) {
            log_line(LOG_LEVEL_WARNING, "Aborting, because core %u has been stuck for %g seconds",
                     core, (double)(timeout_us * NS_PER_US) / NS_PER_S);
            loop_signal_core(core, SIGABRT);
            return;
        }
    }
    sd_notify(0, "WATCHDOG=1");
    next_check_ns = now_ns + timeout_us * NS_PER_US / CHECKS_PER_TIMEOUT;
}

void watchdog_stop(void)
{
    sd_notify(0, "WATCHDOG_USEC=0");
}
