#include "core/storage/storage.h"

#include "core/aof/aof.h"
#include "core/base/bell.h"
#include "core/base/log.h"
#include "core/script/script.h"
#include "core/snapshot/errand.h"
#include "core/storage/gate.h"
#include "core/storage/load.h"
#include "core/storage/save.h"
#include "core/worker/core.h"
#include "core/worker/module.h"
#include "core/worker/roll_call.h"

#define ANSWER_CHECK_NS NS_PER_MS
#define SCRIPT_CHECK_NS (50 * NS_PER_MS)

struct request {
    struct cds_list_head in_queue;
    const struct storage_job *job;
    unsigned options, holders;
    enum storage_answer answer;
};

static pthread_t thread;
static struct bell bell = BELL_INITIALIZER;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CDS_LIST_HEAD(queue);
static unsigned urgent_count; /* in the queue */
static bool runs_request, runs_urgent_job, is_barred, is_stopping;

void storage_wake(void)
{
    bell_ring(&bell);
}

/* An urgent job may be waiting for the locks of a script that never ends. */
void storage_wait(void)
{
    bell_wait(&bell, runs_urgent_job ? SCRIPT_CHECK_NS : NS_PER_S);
    if (runs_urgent_job && !is_barred && (is_barred = !scripts_make_way()))
        log_line(LOG_LEVEL_WARNING, "A long script has changed data, so nothing can be saved");
}

bool storage_is_awaited(void)
{
    return runs_request;
}

bool storage_has_lost_cores(void)
{
    return LOAD_ACQUIRE(is_stopping);
}

bool storage_is_interrupted(void)
{
    return LOAD_ACQUIRE(is_stopping) || (runs_urgent_job ? is_barred : LOAD_RELAXED(urgent_count));
}

static void release(void *state)
{
    struct request *request = state;
    if (__atomic_sub_fetch(&request->holders, 1, __ATOMIC_ACQ_REL) == 0)
        memory_free(MEMORY_BUFFERS, request);
}

static struct request *post(const struct storage_job *job, unsigned options, unsigned holders)
{
    struct request *request = memory_alloc(MEMORY_BUFFERS, sizeof *request);
    if (!request)
        return NULL;
    *request = (struct request){.job = job, .options = options, .holders = holders};
    pthread_mutex_lock(&lock);
    cds_list_add_tail(&request->in_queue, &queue);
    STORE_RELAXED(urgent_count, urgent_count + job->is_urgent);
    pthread_mutex_unlock(&lock);
    storage_wake();
    return request;
}

bool storage_post(const struct storage_job *job, unsigned options)
{
    return post(job, options, 1);
}

enum storage_answer storage_ask(struct call *call, const struct storage_job *job, unsigned options)
{
    struct request *request = call_kept(call);
    if (!request) {
        if (!(request = post(job, options, 2)))
            return STORAGE_FAILED;
        call_keep(call, request, release);
    }
    enum storage_answer answer = LOAD_ACQUIRE(request->answer);
    if (answer == STORAGE_PENDING)
        call_wait(call, this_core.now_ns + ANSWER_CHECK_NS);
    return answer;
}

static struct request *take_request(void)
{
    struct request *request = NULL;
    pthread_mutex_lock(&lock);
    if (!cds_list_empty(&queue)) {
        request = cds_list_first_entry(&queue, struct request, in_queue);
        cds_list_del(&request->in_queue);
        STORE_RELAXED(urgent_count, urgent_count - request->job->is_urgent);
    }
    pthread_mutex_unlock(&lock);
    return request;
}

static void run_request(struct request *request)
{
    runs_request = true;
    runs_urgent_job = request->job->is_urgent;
    bool has_succeeded = request->job->run(request->options);
    runs_request = runs_urgent_job = is_barred = false;
    STORE_RELEASE(request->answer, has_succeeded ? STORAGE_SUCCEEDED : STORAGE_FAILED);
    release(request);
}

static void *run_thread(void *unused)
{
    pthread_setname_np(pthread_self(), "storage");
    load_at_start();
    while (!LOAD_ACQUIRE(is_stopping)) {
        struct request *request = take_request();
        if (request)
            run_request(request);
        else if (!aof_tend() && !save_tend())
            storage_wait();
    }
    aof_stop();
    return unused;
}

static struct {
    uint64_t (*step)(void *context);
    void *context;
    bool is_finished;
} on_core;

static uint64_t run_step(struct errand *errand)
{
    (void)errand;
    uint64_t again_ns = on_core.step(on_core.context);
    if (again_ns == NEVER_NS) {
        STORE_RELEASE(on_core.is_finished, true);
        storage_wake();
    }
    return again_ns;
}

bool storage_run_on_core(uint64_t (*step)(void *context), void *context, bool locks_all_shards)
{
    static struct errand errands[] = {{run_step}, {run_step, .locks_all_shards = true}};
    on_core.step = step;
    on_core.context = context;
    on_core.is_finished = false;
    errand_post(&errands[locks_all_shards]);
    while (!LOAD_ACQUIRE(on_core.is_finished) && !LOAD_ACQUIRE(is_stopping))
        storage_wait();
    return on_core.is_finished;
}

bool storage_freeze(void)
{
    storage_gate_set(STORAGE_IS_FROZEN, true);
    uint64_t number = roll_call_begin();
    while (!roll_call_is_answered(number) && !storage_is_interrupted())
        bell_wait(&bell, ANSWER_CHECK_NS);
    return !storage_is_interrupted();
}

void storage_thaw(void)
{
    storage_gate_set(STORAGE_IS_FROZEN, false);
}

static bool start(struct buffer *error)
{
    is_stopping = false;
    save_note_saved();
    load_prepare();
    int result = pthread_create(&thread, NULL, run_thread, NULL);
    if (result)
        buffer_printf(error, "cannot start the storage thread: %s", strerror(result));
    return !result;
}

static void stop(void)
{
    STORE_RELEASE(is_stopping, true);
    storage_wake();
    pthread_join(thread, NULL);
    for (struct request *request; (request = take_request());)
        release(request);
}
MODULE(storage_module, .start = start, .stop = stop)
