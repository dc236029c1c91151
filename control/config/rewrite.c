/* CONFIG REWRITE. It writes the settings that have changed since the file was read, and those from
 * the command line. All other lines stay as the user wrote them.
 *
 * A background I/O thread replaces the file, so that no core waits for the disk and Sentinel does
 * not wait for a snapshot. Requests that arrive during a rewrite share one further rewrite. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "control/config/config.h"
#include "control/config/edit.h"
#include "control/config/loosening.h"
#include "control/config/syntax.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/engine/command/call.h"
#include "core/runtime/core.h"
#include "core/runtime/file.h"
#include "core/runtime/io_thread.h"
#include "core/runtime/module.h"

enum { FAILURE_BYTES_MAX = 512 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t asked, done; /* the numbers of rewrites requested and completed */
static char failure[FAILURE_BYTES_MAX];

/* An argument such as `--protected-mode no` is meant for one run. In the file it would leave every
 * later run open. */
static bool is_to_be_written(size_t index, struct bytes value)
{
    return !bytes_equal(value, config_given(index)) ||
           (config_has_argument(index) && !loosens_access(setting_at(index), value));
}

static size_t collect_edits(struct edit *edits)
{
    size_t count = 0;
    settings_lock();
    for (size_t i = 0; setting_at(i); i++) {
        struct edit edit = {.setting = setting_at(i)};
        setting_format(edit.setting, &edit.value);
        if (is_to_be_written(i, buffer_bytes(&edit.value)))
            edits[count++] = edit;
        else
            buffer_free(&edit.value);
    }
    settings_unlock();
    return count;
}

static bool read_file(struct buffer *text, struct stat *status, struct buffer *error)
{
    int descriptor = open(config_file_path(), O_RDONLY | O_CLOEXEC);
    const char *cause = descriptor < 0 || fstat(descriptor, status)
                            ? strerrordesc_np(errno)
                            : syntax_read_file(descriptor, text);
    if (cause)
        buffer_printf(error, "cannot read %s: %s", config_file_path(), cause);
    if (descriptor >= 0)
        close(descriptor);
    return !cause;
}

static bool has_secret(const struct edit *edits, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (edits[i].setting->flags & SETTING_SECRET && edits[i].value.length)
            return true;
    return false;
}

/* Replaces the config file, unless the new text is too large to be loaded at startup. */
static bool replace_file(struct bytes text, const struct stat *status, struct buffer *error)
{
    if (text.length <= CONFIG_FILE_BYTES_MAX)
        return file_replace(config_file_path(), text, status, error);
    buffer_printf(error, CONFIG_SIZE_FAULT "; keep users in an aclfile");
    return false;
}

static bool rewrite(struct buffer *error)
{
    static struct edit edits[SETTINGS_MAX];
    struct buffer before = {0}, after = {0};
    struct stat status = {0};
    config_lock();
    size_t count = collect_edits(edits);
    bool is_rewritten = read_file(&before, &status, error);
    if (has_secret(edits, count))
        status.st_mode &= ~(mode_t)S_IRWXO;
    if (is_rewritten) {
        config_edit(buffer_bytes(&before), edits, count, &after);
        is_rewritten = !after.failed && replace_file(buffer_bytes(&after), &status, error);
    }
    for (size_t i = 0; i < count; i++) {
        size_t index = setting_index(edits[i].setting);
        if (is_rewritten && !config_has_argument(index))
            config_note_given(index, &edits[i].value);
        buffer_free(&edits[i].value);
    }
    config_unlock();
    buffer_free(&before);
    buffer_free(&after);
    return is_rewritten;
}

static void serve_requests(uint64_t count)
{
    struct buffer error = {0};
    const char *cause = rewrite(&error) ? "" : error.length ? buffer_string(&error) : "no memory";
    log_line(cause[0] ? LOG_LEVEL_WARNING : LOG_LEVEL_NOTICE, "CONFIG REWRITE has %s%s",
             cause[0] ? "failed: " : "succeeded", cause);
    pthread_mutex_lock(&lock);
    (void)snprintf(failure, sizeof failure, "%s", cause);
    done = count;
    pthread_mutex_unlock(&lock);
    buffer_free(&error);
}

static uint64_t serve_if_asked(void)
{
    uint64_t count = LOAD_ACQUIRE(asked);
    if (count == done)
        return NEVER_NS;
    serve_requests(count);
    return 0;
}
IO_THREAD(io_thread, .name = "config", .serve = serve_if_asked)

static uint64_t ask(void)
{
    uint64_t number = __atomic_add_fetch(&asked, 1, __ATOMIC_ACQ_REL);
    io_thread_wake(&io_thread);
    return number;
}

static void release_number(void *number)
{
    memory_free(MEMORY_BUFFERS, number);
}

/* Inside a transaction the command cannot wait, so it replies OK and a failure is only logged. */
static void run_rewrite(struct call *call)
{
    uint64_t *number = call_kept(call);
    if (!io_thread.is_running) {
        call_error(call, "ERR The server is running without a config file");
        return;
    }
    if (call->parent) {
        ask();
        reply_ok(call->reply);
        return;
    }
    if (!number) {
        if (!(number = memory_alloc(MEMORY_BUFFERS, sizeof *number))) {
            call_out_of_memory(call);
            return;
        }
        *number = ask();
        call_keep_for_reply(call, number, release_number);
    }
    pthread_mutex_lock(&lock);
    if (done < *number)
        call_wait(call, this_core.now_ns + NS_PER_MS);
    else if (failure[0])
        call_error(call, "ERR Rewriting config file: %s", failure);
    else
        reply_ok(call->reply);
    pthread_mutex_unlock(&lock);
}

// clang-format off
static const struct command commands[] = {
    {.name = "config|rewrite", .run = run_rewrite, .arity = 2,
     .flags = CMD_ADMIN | CMD_NO_SCRIPT | CMD_LOADING | CMD_STALE,
     .tips = TIP_REQUEST_ALL_NODES | TIP_RESPONSE_ALL_SUCCEEDED,
     .syntax = "",
     .summary = "Writes the changed settings to the config file, and keeps its other lines."},
};
// clang-format on
REGISTER_COMMANDS(commands)

static bool start(struct buffer *error)
{
    return !config_file_path()[0] || io_thread_start(&io_thread, error);
}

static void stop(void)
{
    io_thread_stop(&io_thread);
}
MODULE(config_rewrite, .start = start, .stop = stop)
