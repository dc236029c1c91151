#include "core/durability/replication/rollback.h"

#include <fcntl.h>
#include <unistd.h>

#include "core/base/log.h"
#include "core/durability/storage/snapshot_file.h"
#include "core/durability/storage/storage.h"
#include "core/runtime/stats/metric.h"

#define FILE_NAME "rollback.rdb"

METRIC(replication_rollbacks, "stats", METRIC_COUNTER,
       "Number of times that a restarted primary has replaced this replica's newer data.")

static enum { ROLLBACK_NONE, ROLLBACK_IS_SAVING, ROLLBACK_IS_ACCEPTED } state;
static struct backlog_state copied;

static bool save_copy(unsigned options)
{
    (void)options;
    struct buffer error = {0};
    struct snapshot_file file = {.directory = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                                 .name = FILE_NAME};
    if (file.directory < 0)
        file_fail(&error, "open the folder of", FILE_NAME);
    else
        snapshot_file_begin(&file, &error);
    bool is_saved = snapshot_file_end(&file);
    if (is_saved)
        log_line(LOG_LEVEL_WARNING, "The data from before the rollback is in " FILE_NAME);
    else
        log_line(LOG_LEVEL_WARNING, "The data from before the rollback cannot be kept. %s",
                 buffer_string(&error));
    if (file.directory >= 0)
        close(file.directory);
    buffer_free(&error);
    /* A shutdown cancels the save, but may itself fail. The replica is then told again. */
    STORE_RELEASE(state, file.is_cancelled ? ROLLBACK_NONE : ROLLBACK_IS_ACCEPTED);
    return is_saved;
}

void rollback_begin(void)
{
    static const struct storage_job job = {.run = save_copy};
    copied = backlog_state();
    STORE_RELAXED(state, ROLLBACK_IS_SAVING);
    if (storage_post(&job, 0))
        metric_add(&replication_rollbacks, 1);
    else
        STORE_RELAXED(state, ROLLBACK_NONE);
}

bool rollback_is_saving(void)
{
    return LOAD_ACQUIRE(state) == ROLLBACK_IS_SAVING;
}

bool rollback_is_accepted(const struct backlog_state *backlog)
{
    return LOAD_ACQUIRE(state) == ROLLBACK_IS_ACCEPTED && backlog->end == copied.end &&
           strcmp(backlog->id, copied.id) == 0;
}
