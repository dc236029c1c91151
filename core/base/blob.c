#include "core/base/blob.h"

#include "core/base/memory.h"

struct blob *blob_new(size_t length)
{
    struct blob *blob = memory_alloc(MEMORY_DATA, sizeof *blob + length);
    if (blob)
        *blob = (struct blob){.refcount = 1, .length = length};
    return blob;
}

struct blob *blob_copy(struct bytes content)
{
    struct blob *blob = blob_new(content.length);
    if (blob)
        memcpy(blob->data, content.data, content.length);
    return blob;
}

struct blob *blob_make_writable(struct blob *blob, size_t length)
{
    size_t old_length = blob->length;
    length = MAX(length, old_length);
    struct blob *writable = blob;
    if (LOAD_ACQUIRE(blob->refcount) > 1) {
        writable = blob_new(length);
        if (!writable)
            return NULL;
        memcpy(writable->data, blob->data, old_length);
        blob_release(blob);
    } else if (sizeof *blob + length > memory_size(blob)) {
        size_t room = MAX(length, old_length + old_length / 4);
        writable = memory_realloc(MEMORY_DATA, blob, sizeof *blob + room);
        if (!writable)
            return NULL;
    }
    memset(writable->data + old_length, 0, length - old_length);
    writable->length = length;
    return writable;
}

void blob_hold(struct blob *blob)
{
    __atomic_fetch_add(&blob->refcount, 1, __ATOMIC_RELAXED);
}

void blob_release(struct blob *blob)
{
    if (__atomic_sub_fetch(&blob->refcount, 1, __ATOMIC_ACQ_REL) == 0)
        memory_free(MEMORY_DATA, blob);
}
