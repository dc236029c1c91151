#include "core/worker/task.h"

#include "core/server/host.h"
#include "core/settings/setting.h"
#include "core/stats/histogram.h"
#include "core/stats/info.h"
#include "core/worker/core.h"

enum {
    TASKS_MAX = 32,
    IDLE_SLICE_NS = 5000, /* about one step: a request that comes meanwhile waits for it */
    SHORTEST_BUSY_SLICE_NS = 10000,
    LONGEST_SLICE_NS = 100000,
    /* Upkeep's share of a saturated core at the lowest effort, and what each step adds. */
    SHARE_PERCENT = 16,
    SHARE_PERCENT_PER_EFFORT = 5,
};

static int64_t effort, ignored_hz;

static const struct setting settings[] = {
    {"active-expire-effort", SETTING_INTEGER, .number = &effort, .initial = "1", .min = 1,
     .max = 10,
     .help = "The share of a saturated core that expiry and other upkeep may take: 16% at 1, and "
             "5 points more for each step. Idle time is always theirs."},
    {"hz", SETTING_INTEGER, .number = &ignored_hz, .initial = "10", .max = INT32_MAX,
     .help = "Has no effect: a core wakes at the millisecond when a key or timer is due."},
};
REGISTER_SETTINGS(settings)

static const struct task *tasks[TASKS_MAX];
static unsigned task_count;

static struct {
    uint32_t tasks;
} CACHE_ALIGNED woken[CORES_MAX];

static struct histogram slice_lengths_us[CORES_MAX];

static _Thread_local struct {
    uint64_t due_ns[TASKS_MAX], first_due_ns;
    uint64_t slice_start_ns, slice_end_ns;
    uint64_t counted_until_ns;
    int64_t credit_ns; /* upkeep's unspent share of the time that requests took */
    unsigned next;
} schedule;

void task_register(struct task *task)
{
    assert(task_count < TASKS_MAX);
    task->index = task_count;
    tasks[task_count++] = task;
}

void tasks_start(void)
{
    memset(&schedule, 0, sizeof schedule);
}

OUT_OF_LINE void task_wake(const struct task *task, unsigned core)
{
    uint32_t bit = 1U << task->index;
    if (!(__atomic_fetch_or(&woken[core].tasks, bit, __ATOMIC_RELEASE) & bit))
        core_wake(core);
}

void task_wake_everywhere(const struct task *task)
{
    for (unsigned core = 0; core < core_count; core++)
        task_wake(task, core);
}

bool tasks_were_woken(void)
{
    return LOAD_RELAXED(woken[this_core.index].tasks) != 0;
}

bool slice_is_over(void)
{
    return host.monotonic_ns() >= schedule.slice_end_ns;
}

bool longest_slice_is_over(void)
{
    return host.monotonic_ns() >= schedule.slice_start_ns + LONGEST_SLICE_NS;
}

static void take_wakes(void)
{
    uint32_t bits = __atomic_exchange_n(&woken[this_core.index].tasks, 0, __ATOMIC_ACQUIRE);
    for (; bits; bits &= bits - 1)
        schedule.due_ns[__builtin_ctz(bits)] = TASK_AGAIN;
    schedule.first_due_ns = TASK_AGAIN;
}

static void earn_credit(uint64_t now_ns)
{
    int64_t share = SHARE_PERCENT + SHARE_PERCENT_PER_EFFORT * (LOAD_RELAXED(effort) - 1);
    int64_t served_ns = (int64_t)MIN(now_ns - schedule.counted_until_ns, NS_PER_S);
    schedule.credit_ns += served_ns * share / (100 - share);
    schedule.credit_ns = MIN(schedule.credit_ns, LONGEST_SLICE_NS);
    schedule.counted_until_ns = now_ns;
}

/* The tasks take turns at going first, so that a long job starves no other. */
static void run_slice(uint64_t length_ns)
{
    core_read_clocks();
    uint64_t now_ns = schedule.slice_start_ns = this_core.now_ns;
    schedule.slice_end_ns = now_ns + length_ns;
    for (unsigned i = 0; i < task_count && now_ns < schedule.slice_end_ns; i++) {
        unsigned index = schedule.next = (schedule.next + 1) % task_count;
        if (schedule.due_ns[index] <= now_ns) {
            schedule.due_ns[index] = tasks[index]->run();
            now_ns = host.monotonic_ns();
        }
    }
    schedule.first_due_ns = NEVER_NS;
    for (unsigned i = 0; i < task_count; i++)
        schedule.first_due_ns = MIN(schedule.first_due_ns, schedule.due_ns[i]);

    uint64_t spent_ns = now_ns - schedule.slice_start_ns;
    histogram_add(&slice_lengths_us[this_core.index], spent_ns / NS_PER_US, 1);
    schedule.credit_ns = MAX(schedule.credit_ns - (int64_t)spent_ns, 0);
    schedule.counted_until_ns = now_ns;
}

uint64_t tasks_run(bool idle)
{
    if (tasks_were_woken())
        take_wakes();
    if (idle || this_core.now_ns < schedule.first_due_ns)
        schedule.counted_until_ns = this_core.now_ns;
    if (this_core.now_ns < schedule.first_due_ns)
        return schedule.first_due_ns;
    earn_credit(this_core.now_ns);
    if (idle)
        run_slice(IDLE_SLICE_NS);
    else if (schedule.credit_ns >= SHORTEST_BUSY_SLICE_NS)
        run_slice((uint64_t)schedule.credit_ns);
    return schedule.first_due_ns;
}

QUANTILE_METRICS(upkeep_slice, "stats", slice_lengths_us,
                 "wall time of a slice of expiry and other upkeep")
