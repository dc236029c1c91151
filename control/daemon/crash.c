/* The crashed thread may hold any lock, so the handler uses no malloc, stdio stream, syslog or time
 * zone function. libbacktrace allocates with mmap, and reads the symbols only after a crash. */
#include "control/daemon/crash.h"

#include <backtrace.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "control/daemon/log_file.h"
#include "core/base/version.h"
#include "core/engine/command/dispatch.h"
#include "core/runtime/settings/setting.h"
#include "core/runtime/thread.h"

#ifdef SANITIZED
static const bool is_enabled = false;
#else
static const bool is_enabled = true;
#endif

enum {
    SIGNAL_STACK_BYTES = 256 * KIB,
    REPORT_LINE_BYTES = 512,
    THREAD_NAME_BYTES = 16,
    FRAMES_MAX = 64,
    REPORT_TIMEOUT_S = 10,
};

static struct backtrace_state *symbols;
/* The first thread to crash writes the report, and its signal ends the process. */
static pid_t reporting_thread;
static volatile sig_atomic_t fatal_signal;

static int64_t logs_crashes;

static const struct setting settings[] = {
    {.name = "crash-log-enabled",
     .type = SETTING_BOOLEAN,
     .number = &logs_crashes,
     .initial = "yes",
     .help = "Whether a crash writes a report with a stack trace to the log."},
};
REGISTER_SETTINGS(settings)

/* ---- The report */

PRINTF_LIKE(1, 2) static void report(const char *format, ...)
{
    char line[REPORT_LINE_BYTES];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(line, sizeof line, format, values);
    va_end(values);
    log_file_write_from_signal(line);
}

struct frame {
    unsigned number;
    bool is_reported;
};

/* A frame whose symbols cannot be read is reported by its address. */
static void ignore_error(void *context, const char *message, int number)
{
    (void)context, (void)message, (void)number;
}

/* libbacktrace calls this once for each function that is inlined at the address. */
static int report_source_line(void *context, uintptr_t address, const char *file, int line,
                              const char *function)
{
    (void)address;
    struct frame *frame = context;
    if (file && function) {
        report("  #%u %s at %s:%d", frame->number, function, file, line);
        frame->is_reported = true;
    }
    return 0;
}

static void report_symbol(void *context, uintptr_t address, const char *name, uintptr_t start,
                          uintptr_t size)
{
    (void)size;
    struct frame *frame = context;
    if (name) {
        report("  #%u %s+%#lx", frame->number, name, address - start);
        frame->is_reported = true;
    }
}

static int report_frame(void *context, uintptr_t address)
{
    struct frame *frame = context;
    /* libbacktrace subtracts 1 from the null return address that ends a stack. */
    if (address == UINTPTR_MAX)
        return true;
    frame->is_reported = false;
    backtrace_pcinfo(symbols, address, report_source_line, ignore_error, frame);
    if (!frame->is_reported)
        backtrace_syminfo(symbols, address, report_symbol, ignore_error, frame);
    if (!frame->is_reported)
        report("  #%u %#lx", frame->number, address);
    return ++frame->number == FRAMES_MAX;
}

static void report_crash(const siginfo_t *cause)
{
    char thread[THREAD_NAME_BYTES] = "";
    prctl(PR_GET_NAME, thread);
    report("Mayfly %s crashed with SIG%s in thread %s", MAYFLY_VERSION,
           sigabbrev_np(cause->si_signo), thread);
    if (cause->si_code <= SI_USER && cause->si_pid != getpid())
        report("The signal was sent by process %d", cause->si_pid);
    report("Running command: %s", running_command ? running_command->name : "none");
    report("Stack trace:");
    if (symbols)
        backtrace_simple(symbols, 0, report_frame, ignore_error, &(struct frame){0});
}

/* ---- Signals */

static void raise_fatal_signal(int unused)
{
    (void)unused;
    sigaction(fatal_signal, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    (void)raise(fatal_signal);
}

static void on_fatal_signal(int number, siginfo_t *cause, void *context)
{
    (void)context;
    pid_t first = 0;
    if (__atomic_compare_exchange_n(&reporting_thread, &first, gettid(), false, __ATOMIC_SEQ_CST,
                                    __ATOMIC_SEQ_CST)) {
        fatal_signal = number;
        /* A write to the log can block, for example on a full pipe. */
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = raise_fatal_signal}, NULL);
        alarm(REPORT_TIMEOUT_S);
        if (LOAD_RELAXED(logs_crashes))
            report_crash(cause);
    } else if (first != gettid()) {
        for (;;)
            pause();
    }
    /* A fault within the report, as on a corrupt stack, also arrives here (SA_NODEFER). */
    raise_fatal_signal(number);
}

void crash_report_start(void)
{
    static const int numbers[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
    static char signal_stack[SIGNAL_STACK_BYTES];
    assert(on_main_thread());
    if (!is_enabled)
        return;
    symbols = backtrace_create_state("/proc/self/exe", false, ignore_error, NULL);
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    struct sigaction action = {.sa_sigaction = on_fatal_signal,
                               .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
    for (size_t i = 0; i < ARRAY_COUNT(numbers); i++)
        sigaction(numbers[i], &action, NULL);
}

/* ---- Alternate signal stacks
 *
 * A thread needs a stack of its own for the handler to report a stack overflow. The linker sends
 * all of Mayfly's calls of pthread_create here (see crash.mk), so that no thread can lack one. */

struct thread_entry {
    void *(*run)(void *argument);
    void *argument;
    /* This takes no memory until it is used. On the thread's own stack, -fstack-clash-protection
     * would touch each of its pages. */
    char signal_stack[SIGNAL_STACK_BYTES];
};

static void *run_with_signal_stack(void *allocated)
{
    struct thread_entry *entry = allocated;
    sigaltstack(&(stack_t){.ss_sp = entry->signal_stack, .ss_size = SIGNAL_STACK_BYTES}, NULL);
    void *result = entry->run(entry->argument);
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    free(entry);
    return result;
}

typeof(pthread_create) real_pthread_create __asm__("__real_pthread_create");
typeof(pthread_create) wrap_pthread_create __asm__("__wrap_pthread_create");

__attribute__((used)) int wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                                              void *(*run)(void *argument), void *argument)
{
    if (!is_enabled)
        return real_pthread_create(thread, attributes, run, argument);
    struct thread_entry *entry = malloc(sizeof *entry);
    if (!entry)
        return EAGAIN;
    entry->run = run;
    entry->argument = argument;
    int result = real_pthread_create(thread, attributes, run_with_signal_stack, entry);
    if (result != 0)
        free(entry);
    return result;
}
