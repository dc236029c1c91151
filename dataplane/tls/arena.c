#include "dataplane/tls/arena.h"

#include "core/base/memory.h"

enum { BLOCK_BYTES = 512 * KIB - CACHE_LINE };

struct block {
    struct block *older;
    size_t used;
    char bytes[BLOCK_BYTES];
};

static _Thread_local struct block *newest;

char *tls_arena_reserve(size_t needed, size_t *room)
{
    if (unlikely(!newest || BLOCK_BYTES - newest->used < needed)) {
        struct block *block = memory_alloc(MEMORY_BUFFERS, sizeof *block);
        if (!block)
            return NULL;
        block->older = newest;
        block->used = 0;
        newest = block;
    }
    *room = BLOCK_BYTES - newest->used;
    return newest->bytes + newest->used;
}

void tls_arena_take(size_t length)
{
    newest->used += length;
}

void tls_arena_reset(bool free_all)
{
    while (newest && (newest->older || free_all)) {
        struct block *block = newest;
        newest = block->older;
        memory_free(MEMORY_BUFFERS, block);
    }
    if (newest)
        newest->used = 0;
}
