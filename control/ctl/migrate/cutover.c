/* The cutover. FAILOVER on the old primary does the work: it pauses writes, waits for the replica,
 * and exchanges the roles, all without mayflyctl. Two things remain. Redis keeps writes paused for
 * ever if it cannot reach the new primary, and the new roles must be saved. A child process in its
 * own session does both, so that no signal to mayflyctl interrupts them. */
#include <errno.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "control/ctl/client.h"
#include "control/ctl/display.h"
#include "control/ctl/migrate/migration.h"
#include "control/ctl/migrate/scan.h"
#include "core/base/number.h"

enum {
    ATTEMPTS_MAX = 10,
    ATTEMPT_GAP_US = 200000,
    POLL_US = 1000,
    CATCH_UP_MS = 2000,
    HANDOVER_MS_MAX = 1000, /* beyond --max-pause, after which the failover is stuck */
    STUCK_PEER_TIMEOUT_S = 1,
    RECONNECTIONS_MAX = 3,
    LINK_UP_MS_MAX = 5000,
};

enum outcome { EXCHANGED, TIMED_OUT, FAILED };

static bool is_primary(struct migration_peer *peer)
{
    return field_is(peer_info(peer, "replication"), "role", "master");
}

static bool is_failing_over(const struct migration_peer *peer)
{
    return json_object_get(peer->info, "master_failover_state") &&
           !field_is(peer->info, "master_failover_state", "no-failover");
}

/* The new primary has been promoted, but its answer has not reached the old one. Redis would ask
 * again, be refused, and resume writes. Mayfly handles this by itself. */
static bool complete_by_hand(struct migration *migration)
{
    struct migration_peer *from = migration->from;
    if (migration_goes_back(migration)) {
        display_error("%s is the primary now, and this node follows it once the link is back",
                      migration->to->name);
        return false;
    }
    peer_info(from, "replication");
    PEER_CALL(from, "MULTI");
    PEER_CALL(from, "FAILOVER", "ABORT");
    PEER_CALL(from, "REPLICAOF", field_text(from->info, "master_host"),
              field_text(from->info, "master_port"));
    return PEER_DO(from, "EXEC");
}

/* Ends a failover whose target has not answered. Deleting the replication user first ensures that a
 * delayed PSYNC FAILOVER cannot promote this node afterwards. */
static enum outcome end_stuck_failover(struct migration *migration)
{
    struct migration_peer *from = migration->from, *to = migration->to;
    peer_set_timeout(to, STUCK_PEER_TIMEOUT_S);
    if (!migration_goes_back(migration))
        PEER_CALL(to, "ACL", "DELUSER", REPLICATION_USER);
    bool is_promoted = is_primary(to);
    peer_set_timeout(to, CLIENT_TIMEOUT_S);
    if (is_promoted)
        return complete_by_hand(migration) && link_prepare(migration) ? EXCHANGED : FAILED;
    PEER_CALL(from, "FAILOVER", "ABORT");
    if (!is_primary(from)) /* the handover has completed at the last moment */
        return !from->is_lost && link_prepare(migration) ? EXCHANGED : FAILED;
    display_error("%s cannot connect or log in to %s, and stays the primary; its log has the cause",
                  from->name, to->name);
    if (is_primary(to))
        (void)!link_start(migration, to);
    return FAILED;
}

static enum outcome await_failover(struct migration *migration)
{
    struct migration_peer *from = migration->from;
    int64_t end_ms = monotonic_ms() + ctl_number(migration->request, "max-pause") + HANDOVER_MS_MAX;
    for (unsigned reconnections = 0;; usleep(POLL_US)) {
        bool is_still_primary = is_primary(from);
        if (from->is_lost) {
            if (reconnections++ == RECONNECTIONS_MAX || !peer_connect(from))
                return FAILED;
        } else if (!is_failing_over(from)) {
            return is_still_primary ? TIMED_OUT : EXCHANGED;
        } else if (monotonic_ms() > end_ms) {
            return end_stuck_failover(migration);
        }
    }
}

static enum outcome attempt(struct migration *migration)
{
    struct migration_peer *from = migration->from;
    char digits[INTEGER_TEXT_MAX];
    /* After an aborted failover both servers may be primaries, and the old one has the writes. */
    if (is_primary(migration->to) && !link_start(migration, migration->to))
        return FAILED;
    if (!link_await_offset(migration, CATCH_UP_MS))
        return from->is_lost || migration->to->is_lost ? FAILED : TIMED_OUT;
    json_t *target = link_find_replica(migration);
    if (!target)
        return FAILED;
    /* The rest of the pause is left for the handover itself. */
    int64_t timeout_ms = ctl_number(migration->request, "max-pause") * 2 / 3,
            start_ms = monotonic_ms();
    PEER_QUEUE(from, BYTES("FAILOVER"), BYTES("TO"), key_at(target, 0), key_at(target, 1),
               BYTES("TIMEOUT"), format_integer(digits, timeout_ms));
    json_decref(target);
    if (!peer_accepts(from, "FAILOVER", peer_read(from)) && !from->is_lost) {
        peer_info(migration->to, "replication"); /* reports a target that has gone */
        return FAILED;
    }
    enum outcome outcome = await_failover(migration);
    if (outcome == EXCHANGED)
        json_object_set_new(migration->result, "write_pause_ms",
                            json_integer(monotonic_ms() - start_ms));
    return outcome;
}

static bool exchange_roles(struct migration *migration)
{
    enum outcome outcome = await_failover(migration);
    for (unsigned count = 0; outcome == TIMED_OUT && count < ATTEMPTS_MAX; count++) {
        usleep(count ? ATTEMPT_GAP_US : 0);
        outcome = attempt(migration);
    }
    if (outcome == TIMED_OUT && link_start(migration, migration->to))
        display_error("%s did not take over in %d attempts, so %s stays the primary; see its log, "
                      "or raise --max-pause",
                      migration->to->name, ATTEMPTS_MAX, migration->from->name);
    return outcome == EXCHANGED;
}

static bool save_roles(struct migration *migration)
{
    struct migration_peer *peers[] = {migration->to, migration->from};
    bool are_saved = true;
    for (size_t i = 0; i < ARRAY_COUNT(peers); i++) {
        const char *fault = save_configuration(migration, peers[i]);
        if (fault)
            finding_add(migration, IMPACT_NOTE, "restart", "%s has not saved its new role: %s",
                        peers[i]->name, fault);
        are_saved &= !fault;
    }
    json_object_set_new(migration->result, "roles_saved", json_boolean(are_saved));
    return !migration->from->is_lost && !migration->to->is_lost;
}

static void await_reverse_link(struct migration *migration)
{
    struct migration_peer *from = migration->from;
    int64_t end_ms = monotonic_ms() + LINK_UP_MS_MAX;
    while (!field_is(peer_info(from, "replication"), "master_link_status", "up")) {
        if (from->is_lost || monotonic_ms() > end_ms) {
            finding_add(migration, IMPACT_NOTE, "link", "%s has not synchronised yet", from->name);
            return;
        }
        usleep(POLL_US);
    }
}

/* Returns only in the child, which goes on to show the result. The parent waits for it, and exits
 * with its status. */
static bool detach(void)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP};
    for (size_t i = 0; i < ARRAY_COUNT(signals); i++)
        (void)signal(signals[i], SIG_IGN);
    (void)signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();
    int status;
    if (child < 0)
        display_error("cannot start a process for the cutover: %s", strerror(errno));
    if (child > 0)
        _exit(waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status)
                                                                       : EXIT_REFUSED);
    return child == 0 && setsid() >= 0;
}

bool cut_over(struct migration *migration)
{
    display_progress_of("Cutting over", -1);
    if (!detach() || !exchange_roles(migration))
        return false;
    json_object_set_new(migration->result, "primary", json_string(migration->to->name));
    if (!save_roles(migration))
        return false;
    await_reverse_link(migration);
    return true;
}
