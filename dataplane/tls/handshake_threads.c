#include "dataplane/tls/handshake_threads.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/resource.h>

#include "core/base/condvar.h"
#include "core/base/memory.h"
#include "core/runtime/core.h"
#include "core/runtime/module.h"
#include "core/runtime/thread.h"
#include "dataplane/tls/tls.h"

enum { THREADS_MAX = 16, NICENESS = 5 };

static pthread_t threads[THREADS_MAX];
static int thread_count;
static unsigned pending_counts[CORES_MAX], pending_total;
static struct condvar all_done[CORES_MAX]; /* signalled when that core's count is zero */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CDS_LIST_HEAD(begun);
static CDS_LIST_HEAD(fresh);
static sem_t submitted; /* once for each step, and for each thread that is to end */

void tls_handshake_threads_submit(struct tls_step *step)
{
    assert(on_core());
    step->core = core_index();
    __atomic_fetch_add(&pending_counts[step->core], 1, __ATOMIC_RELAXED);
    __atomic_fetch_add(&pending_total, 1, __ATOMIC_RELEASE);
    bool is_urgent = step->session->ssl || tls_session_is_outgoing(step->session);
    pthread_mutex_lock(&lock);
    cds_list_add_tail(&step->in_queue, is_urgent ? &begun : &fresh);
    pthread_mutex_unlock(&lock);
    sem_post(&submitted);
}

void tls_handshake_threads_wait(void)
{
    while (tls_has_pending_steps())
        tls_await_steps(NS_PER_S);
}

bool tls_has_pending_steps(void)
{
    return LOAD_ACQUIRE(pending_counts[core_index()]);
}

void tls_await_steps(uint64_t at_most_ns)
{
    condvar_wait(&all_done[core_index()], at_most_ns);
}

bool tls_wants_cpu(void)
{
    return LOAD_ACQUIRE(pending_total) && threads_share_this_cpu();
}

static struct tls_step *take_step(void)
{
    while (sem_wait(&submitted) != 0)
        continue;
    struct tls_step *step = NULL;
    pthread_mutex_lock(&lock);
    struct cds_list_head *queue = cds_list_empty(&begun) ? &fresh : &begun;
    if (!cds_list_empty(queue)) {
        step = cds_list_first_entry(queue, struct tls_step, in_queue);
        cds_list_del(&step->in_queue);
    }
    pthread_mutex_unlock(&lock);
    return step;
}

static void *run(void *unused)
{
    /* On Linux, setpriority affects only the calling thread. */
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NICENESS);
    /* SCHED_BATCH keeps this thread from preempting the core that has just submitted a step. */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});
    memory_count_lazily();
    for (struct tls_step *step; (step = take_step());) {
        if (!LOAD_RELAXED(step->is_abandoned))
            step->outcome = tls_session_handshake(step->session, &step->failure);
        memory_publish_counts();
        unsigned core = step->core;
        __atomic_fetch_sub(&pending_total, 1, __ATOMIC_RELAXED);
        mail_post(core, &step->done);
        if (__atomic_sub_fetch(&pending_counts[core], 1, __ATOMIC_RELEASE) == 0)
            condvar_signal(&all_done[core]);
    }
    return unused;
}

AT_LOAD(open_queue)
{
    sem_init(&submitted, false, 0);
    for (unsigned core = 0; core < CORES_MAX; core++)
        all_done[core] = (struct condvar)CONDVAR_INITIALIZER;
}

bool tls_handshake_threads_start(struct buffer *error)
{
    if (thread_count)
        return true;
    cpu_set_t cpus;
    int wanted = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : THREADS_MAX;
    while (thread_count < MIN(wanted, THREADS_MAX) &&
           thread_start(&threads[thread_count], "tls-handshakes", run, NULL, NULL))
        thread_count++;
    if (!thread_count)
        buffer_printf(error, "no thread can be started for TLS handshakes");
    return thread_count;
}

static void stop(void)
{
    for (int i = 0; i < thread_count; i++)
        sem_post(&submitted);
    while (thread_count)
        pthread_join(threads[--thread_count], NULL);
}
MODULE(tls_handshake_threads, .stop = stop)
