#include "core/runtime/settings/staged.h"

#include "core/base/memory.h"
#include "core/runtime/module.h"
#include "core/runtime/thread.h"

struct staged_change {
    void *copy;
    struct buffer error;
    size_t failed_at;
    enum staged_status status;
    bool owns_loader;
    unsigned refcount;
};

static const struct staged_group *group;
/* Only the change whose `owns_loader` is set may use `loader`. */
static bool loader_is_taken, loader_exists;
static pthread_t loader;

void staged_register(const struct staged_group *new_group)
{
    assert(!group);
    group = new_group;
}

bool staged_covers(const struct setting *setting)
{
    for (size_t i = 0; group && i < group->count; i++)
        if (setting == &group->settings[i])
            return true;
    return false;
}

struct staged_change *staged_new(void)
{
    struct staged_change *change = memory_alloc(MEMORY_BUFFERS, sizeof *change);
    if (change)
        *change = (struct staged_change){.refcount = 1};
    return change;
}

void staged_end(struct staged_change *change)
{
    if (!change || __atomic_sub_fetch(&change->refcount, 1, __ATOMIC_ACQ_REL) > 0)
        return;
    if (change->copy)
        group->release(change->copy);
    if (change->owns_loader)
        STORE_RELEASE(loader_is_taken, false);
    buffer_free(&change->error);
    memory_free(MEMORY_BUFFERS, change);
}

/* Copies the group's values as they would be after the change. Each level of recursion sets one
 * setting, and restores it on the way back. */
// NOLINTNEXTLINE(misc-no-recursion): no deeper than there are settings
static void copy_on_trial(struct staged_change *change, size_t at, size_t word_count,
                          const struct bytes *words)
{
    while (at < word_count && !staged_covers(setting_find(words[at])))
        at += 2;
    if (at == word_count) {
        change->copy = group->copy();
        return;
    }
    const struct setting *setting = setting_find(words[at]);
    struct buffer before = {0};
    setting_format(setting, &before);
    change->failed_at = at;
    if (!before.failed && setting_set(setting, words[at + 1], &change->error)) {
        copy_on_trial(change, at + 2, word_count, words);
        if (change->copy)
            change->failed_at = at;
        (void)!setting_set(setting, buffer_bytes(&before), &change->error);
    }
    buffer_free(&before);
}

static void *load(void *argument)
{
    struct staged_change *change = argument;
    bool loaded = group->load(change->copy, &change->error);
    STORE_RELEASE(change->status, loaded ? STAGED_IS_READY : STAGED_HAS_FAILED);
    staged_end(change);
    return NULL;
}

static bool start_loader(struct staged_change *change)
{
    change->refcount++;
    loader_exists = thread_start(&loader, "settings", load, change, NULL);
    if (!loader_exists)
        change->refcount--;
    return loader_exists;
}

static bool take_loader(void)
{
    if (__atomic_exchange_n(&loader_is_taken, true, __ATOMIC_ACQUIRE))
        return false;
    loader_exists = loader_exists && pthread_tryjoin_np(loader, NULL) != 0;
    if (!loader_exists)
        return true;
    STORE_RELEASE(loader_is_taken, false);
    return false;
}

enum staged_status staged_poll(struct staged_change *change, size_t word_count,
                               const struct bytes *words, struct buffer *error, size_t *failed_at)
{
    if (!change->owns_loader && take_loader()) {
        change->owns_loader = true;
        settings_lock();
        copy_on_trial(change, 0, word_count, words);
        settings_unlock();
        if (!change->copy || change->error.length || !start_loader(change))
            change->status = STAGED_HAS_FAILED;
    }
    enum staged_status status = LOAD_ACQUIRE(change->status);
    if (status == STAGED_HAS_FAILED) {
        *failed_at = change->failed_at;
        buffer_append(error, change->error.length ? buffer_bytes(&change->error)
                                                  : BYTES("out of memory or threads"));
    }
    return status;
}

void staged_commit(struct staged_change *change)
{
    group->commit(change->copy);
}

static bool load_present(bool commits, struct buffer *error)
{
    if (!group)
        return true;
    settings_lock();
    void *copy = group->copy();
    settings_unlock();
    if (!copy) {
        buffer_printf(error, "out of memory");
        return false;
    }
    bool loaded = group->load(copy, error);
    if (loaded && commits)
        group->commit(copy);
    group->release(copy);
    return loaded;
}

bool staged_check(struct buffer *error)
{
    return load_present(false, error);
}

static bool start(struct buffer *error)
{
    return load_present(true, error);
}

static void stop(void)
{
    if (loader_exists)
        pthread_join(loader, NULL);
    loader_exists = false;
}
MODULE(staged_settings, .start = start, .stop = stop)
