#include "core/durability/replication/divergence.h"

#include <ctype.h>
#include <pthread.h>
#include <stdio.h>

#include "core/base/log.h"
#include "core/runtime/stats/info.h"

enum { NAME_BYTES_MAX = 40, CAUSE_BYTES_MAX = 100, IS_NOTED = 1 << 8 };

METRIC(unexpected_error_replies, "stats", METRIC_COUNTER,
       "Number of commands from the primary that this replica could not apply.")

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char noted_name[NAME_BYTES_MAX + 1], noted_cause[CAUSE_BYTES_MAX + 1];
static unsigned state;

bool divergence_is_noted(void)
{
    return LOAD_ACQUIRE(state);
}

bool divergence_has(enum divergence_flag flag)
{
    return LOAD_ACQUIRE(state) & flag;
}

void divergence_note(struct bytes name, const char *cause, unsigned flags)
{
    if (divergence_is_noted())
        return;
    pthread_mutex_lock(&lock);
    memset(noted_name, 0, sizeof noted_name);
    for (size_t i = 0; i < MIN(name.length, NAME_BYTES_MAX); i++) {
        unsigned char letter = (unsigned char)name.data[i];
        bool is_plain = isalnum(letter) || (letter && strchr("._-|", letter));
        noted_name[i] = (char)(is_plain ? toupper(letter) : '?');
    }
    (void)snprintf(noted_cause, sizeof noted_cause, "%s", cause);
    STORE_RELEASE(state, IS_NOTED | flags);
    pthread_mutex_unlock(&lock);
    metric_add(&unexpected_error_replies, 1);
    log_line(LOG_LEVEL_WARNING, "Replication has stopped at the command %s, because %s. %s",
             noted_name, cause,
             flags & DIVERGENCE_NEEDS_OPERATOR
                 ? "Remove the cause, and then run REPLICAOF again for a full resynchronisation"
                 : "A full resynchronisation follows");
}

void divergence_allow_retry(void)
{
    STORE_RELEASE(state, state & ~(unsigned)DIVERGENCE_NEEDS_OPERATOR);
}

void divergence_clear(void)
{
    STORE_RELEASE(state, 0);
}

static int64_t read_stopped(void)
{
    return divergence_is_noted();
}
METRIC(replication_stopped, "replication", METRIC_GAUGE,
       "1 while this replica is stopped at a command from its primary that it could not apply.",
       .read = read_stopped)

static void write_divergence(struct buffer *out)
{
    pthread_mutex_lock(&lock);
    if (divergence_is_noted()) {
        info_line(out, "replication_stopped_command:%s", noted_name);
        info_line(out, "replication_stopped_cause:%s", noted_cause);
    }
    pthread_mutex_unlock(&lock);
}
INFO_WRITER(divergence_writer, "replication", .write = write_divergence)
