/* ACL LOAD and SAVE use the disk from a thread of their own, so that neither a core nor the taking
 * away of a right waits for a snapshot. What it has read is put in force by the core that asked. */
#include "core/acl/file.h"

#include <fcntl.h>
#include <unistd.h>

#include "core/acl/access.h"
#include "core/acl/commands.h"
#include "core/acl/directives.h"
#include "core/acl/users.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/client/client.h"
#include "core/settings/setting.h"
#include "core/storage/clerk.h"
#include "core/storage/file.h"
#include "core/worker/core.h"
#include "core/worker/module.h"

enum { FILE_BYTES_MAX = 256 * MIB };

struct file_request {
    struct cds_list_head in_queue;
    unsigned holders;
    bool is_load, has_succeeded, is_done;
    uint64_t review; /* once what was read is in force */
    struct acl_roster roster;
    struct buffer error;
};

static char *path;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CDS_LIST_HEAD(queue);

static const struct setting settings[] = {
    {"aclfile", SETTING_TEXT, SETTING_AT_START | SETTING_PROTECTED, .text = &path, .initial = "",
     .help = "The file of users, for the start, ACL LOAD and ACL SAVE; not with `user` lines."},
};
REGISTER_SETTINGS(settings)

bool acl_file_is_set(void)
{
    return path[0];
}

static bool read_users(struct acl_roster *roster, struct buffer *error)
{
    struct buffer text = {0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    bool is_read = descriptor >= 0 && file_read_all(descriptor, FILE_BYTES_MAX, &text)
                       ? acl_roster_read(roster, buffer_bytes(&text), path, error)
                       : file_fail(error, "read", path);
    if (descriptor >= 0)
        close(descriptor);
    buffer_free(&text);
    return is_read;
}

static bool write_users(struct acl_roster *roster, struct buffer *error)
{
    struct buffer text = {0};
    bool is_copied = acl_users_copy(roster);
    acl_roster_write(&text, roster);
    if (!is_copied || text.failed)
        buffer_printf(error, ACL_MEMORY_FAULT);
    bool is_written =
        is_copied && !text.failed && file_replace(path, buffer_bytes(&text), NULL, error);
    buffer_free(&text);
    return is_written;
}

static void release(void *state)
{
    struct file_request *request = state;
    if (__atomic_sub_fetch(&request->holders, 1, __ATOMIC_ACQ_REL) > 0)
        return;
    acl_roster_free(&request->roster);
    buffer_free(&request->error);
    memory_free(MEMORY_BUFFERS, request);
}

static bool serve_one_request(void)
{
    pthread_mutex_lock(&lock);
    struct file_request *request =
        cds_list_empty(&queue) ? NULL : cds_list_first_entry(&queue, struct file_request, in_queue);
    if (request)
        cds_list_del(&request->in_queue);
    pthread_mutex_unlock(&lock);
    if (!request)
        return false;
    request->has_succeeded =
        (request->is_load ? read_users : write_users)(&request->roster, &request->error);
    if (!request->has_succeeded)
        log_line(LOG_LEVEL_WARNING, "ACL %s has failed: %s", request->is_load ? "LOAD" : "SAVE",
                 buffer_string(&request->error));
    STORE_RELEASE(request->is_done, true);
    release(request);
    return true;
}
CLERK(clerk, "acl", serve_one_request)

static bool post(struct call *call, bool is_load)
{
    if (!clerk.is_running)
        return call_error(call,
                          "ERR This Redis instance is not configured to use an ACL file. "
                          "Set aclfile, or keep users in the config file with CONFIG REWRITE.");
    if (call->parent)
        return call_error(call, "ERR Command not allowed inside a transaction");
    struct file_request *request = memory_alloc(MEMORY_BUFFERS, sizeof *request);
    if (!request)
        return call_out_of_memory(call);
    *request = (struct file_request){.holders = 2, .is_load = is_load};
    call_keep(call, request, release);
    pthread_mutex_lock(&lock);
    cds_list_add_tail(&request->in_queue, &queue);
    pthread_mutex_unlock(&lock);
    clerk_wake(&clerk);
    return true;
}

/* NULL until the thread is done with it, and if the call has its reply. */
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
        acl_users_replace(&request->roster, call->client, &request->error))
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
    {"acl|load", run_load, 2, ACL_ADMIN_FLAGS, 0, NO_KEYS,
     "", "Replaces all users with those of the ACL file, if it has no fault."},
    {"acl|save", run_save, 2, ACL_ADMIN_FLAGS, 0, NO_KEYS, "", "Writes the users to the ACL file."},
};
// clang-format on
REGISTER_COMMANDS(commands)

static bool read_first_users(struct acl_roster *roster, struct buffer *error)
{
    if (!acl_file_is_set())
        return acl_read_directives(roster, error);
    if (!acl_has_directives())
        return read_users(roster, error);
    buffer_printf(error, "both aclfile and user are set: keep the users in one place");
    return false;
}

bool acl_check_first_users(struct buffer *error)
{
    struct acl_roster roster = {0};
    bool are_sound = read_first_users(&roster, error);
    acl_roster_free(&roster);
    return are_sound;
}

static bool start(struct buffer *error)
{
    struct acl_roster roster = {0};
    bool has_users = read_first_users(&roster, error) && acl_users_replace(&roster, NULL, error);
    acl_roster_free(&roster);
    acl_forget_directives();
    return has_users && (!acl_file_is_set() || clerk_start(&clerk, error));
}

static void stop(void)
{
    clerk_stop(&clerk);
    acl_users_free();
}
MODULE(acl_module, .start = start, .stop = stop)
