/* ACL LOAD and ACL SAVE do their disk I/O on a dedicated thread, so that neither a core nor the
 * revocation of a permission has to wait for a snapshot. The core that received ACL LOAD activates
 * the users that the thread has read. */
#include "core/session/acl/file.h"

#include <fcntl.h>
#include <unistd.h>

#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/engine/client/client.h"
#include "core/runtime/core.h"
#include "core/runtime/file.h"
#include "core/runtime/io_thread.h"
#include "core/runtime/module.h"
#include "core/runtime/settings/setting.h"
#include "core/session/acl/access.h"
#include "core/session/acl/commands.h"
#include "core/session/acl/directives.h"
#include "core/session/acl/users.h"

enum { FILE_BYTES_MAX = 256 * MIB };

struct file_request {
    struct cds_list_head in_queue;
    unsigned refcount;
    bool is_load, has_succeeded, is_done;
    uint64_t review; /* the subscriber review; 0 until the loaded users are active */
    struct acl_user_set set;
    struct buffer error;
};

static char *path;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CDS_LIST_HEAD(queue);

static const struct setting settings[] = {
    {.name = "aclfile",
     .type = SETTING_TEXT,
     .flags = SETTING_AT_START | SETTING_PROTECTED,
     .text = &path,
     .initial = "",
     .help = "Path of the ACL file, used at startup and by ACL LOAD and ACL SAVE. It cannot be "
             "combined with `user` lines."},
};
REGISTER_SETTINGS(settings)

bool acl_file_is_set(void)
{
    return path[0];
}

static bool read_users(struct acl_user_set *set, struct buffer *error)
{
    struct buffer text = {0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    bool is_read = descriptor >= 0 && file_read_all(descriptor, FILE_BYTES_MAX, &text)
                       ? acl_user_set_read(set, buffer_bytes(&text), path, error)
                       : file_fail(error, "read", path);
    if (descriptor >= 0)
        close(descriptor);
    buffer_free(&text);
    return is_read;
}

static bool write_users(struct acl_user_set *set, struct buffer *error)
{
    struct buffer text = {0};
    bool is_copied = acl_users_copy(set);
    acl_user_set_write(&text, set);
    if (!is_copied || text.failed)
        buffer_printf(error, ACL_MEMORY_ERROR);
    bool is_written =
        is_copied && !text.failed && file_replace(path, buffer_bytes(&text), NULL, error);
    buffer_free(&text);
    return is_written;
}

static void release(void *state)
{
    struct file_request *request = state;
    if (__atomic_sub_fetch(&request->refcount, 1, __ATOMIC_ACQ_REL) > 0)
        return;
    acl_user_set_free(&request->set);
    buffer_free(&request->error);
    memory_free(MEMORY_BUFFERS, request);
}

static uint64_t serve_one_request(void)
{
    pthread_mutex_lock(&lock);
    struct file_request *request =
        cds_list_empty(&queue) ? NULL : cds_list_first_entry(&queue, struct file_request, in_queue);
    if (request)
        cds_list_del(&request->in_queue);
    pthread_mutex_unlock(&lock);
    if (!request)
        return NEVER_NS;
    request->has_succeeded =
        (request->is_load ? read_users : write_users)(&request->set, &request->error);
    if (!request->has_succeeded)
        log_line(LOG_LEVEL_WARNING, "ACL %s has failed: %s", request->is_load ? "LOAD" : "SAVE",
                 buffer_string(&request->error));
    STORE_RELEASE(request->is_done, true);
    release(request);
    return 0;
}
IO_THREAD(io_thread, .name = "acl", .serve = serve_one_request)

static bool post(struct call *call, bool is_load)
{
    if (!io_thread.is_running)
        return call_error(call,
                          "ERR This Redis instance is not configured to use an ACL file. "
                          "Set aclfile, or keep users in the config file with CONFIG REWRITE.");
    if (call->parent)
        return call_error(call, "ERR Command not allowed inside a transaction");
    struct file_request *request = memory_alloc(MEMORY_BUFFERS, sizeof *request);
    if (!request)
        return call_out_of_memory(call);
    *request = (struct file_request){.refcount = 2, .is_load = is_load};
    call_keep_for_reply(call, request, release);
    pthread_mutex_lock(&lock);
    cds_list_add_tail(&request->in_queue, &queue);
    pthread_mutex_unlock(&lock);
    io_thread_wake(&io_thread);
    return true;
}

/* Returns the finished request. Returns NULL if the call must wait for the I/O thread, or has
 * already been answered with an error. */
static struct file_request *await_request(struct call *call, bool is_load)
{
    if (!call_kept(call) && !post(call, is_load))
        return NULL;
    struct file_request *request = call_kept(call);
    if (LOAD_ACQUIRE(request->is_done))
        return request;
    call_wait(call, this_core.now_ns + NS_PER_MS);
    return NULL;
}

static void run_load(struct call *call)
{
    struct file_request *request = await_request(call, true);
    if (!request)
        return;
    if (!request->review && request->has_succeeded &&
        acl_users_replace(&request->set, call->client, &request->error))
        request->review = acl_review_subscribers();
    if (request->review)
        acl_reply_after_review(call, request->review);
    else
        call_error(call, "ERR %s. No user has changed.", buffer_string(&request->error));
}

static void run_save(struct call *call)
{
    struct file_request *request = await_request(call, false);
    if (request && request->has_succeeded)
        reply_ok(call->reply);
    else if (request)
        call_error(call, "ERR There was an error trying to save the ACLs. %s",
                   buffer_string(&request->error));
}

// clang-format off
static const struct command commands[] = {
    {.name = "acl|load", .run = run_load, .arity = 2, .flags = ACL_ADMIN_FLAGS,
     .syntax = "",
     .summary = "Replaces all users with those in the ACL file, if the file is valid."},
    {.name = "acl|save", .run = run_save, .arity = 2, .flags = ACL_ADMIN_FLAGS,
     .tips = TIP_REQUEST_ALL_NODES | TIP_RESPONSE_ALL_SUCCEEDED,
     .syntax = "", .summary = "Writes the users to the ACL file."},
};
// clang-format on
REGISTER_COMMANDS(commands)

static bool read_first_users(struct acl_user_set *set, struct buffer *error)
{
    if (!acl_file_is_set())
        return acl_read_directives(set, error);
    if (!acl_has_directives())
        return read_users(set, error);
    buffer_printf(error, "both aclfile and user are set: keep the users in one place");
    return false;
}

bool acl_check_first_users(struct buffer *error)
{
    struct acl_user_set set = {0};
    bool are_valid = read_first_users(&set, error);
    acl_user_set_free(&set);
    return are_valid;
}

static bool start(struct buffer *error)
{
    struct acl_user_set set = {0};
    bool has_users = read_first_users(&set, error) && acl_users_replace(&set, NULL, error);
    acl_user_set_free(&set);
    acl_forget_directives();
    return has_users && (!acl_file_is_set() || io_thread_start(&io_thread, error));
}

static void stop(void)
{
    io_thread_stop(&io_thread);
    acl_users_free();
}
MODULE(acl, .start = start, .stop = stop)
