#include "core/durability/replication/spool.h"

#include "core/base/machine.h"
#include "core/base/memory.h"
#include "core/runtime/module.h"

enum { PIECE_BYTES = 128 * KIB, SHARE_OF_MACHINE = 8 };

struct spool_piece {
    struct spool_piece *next;
    size_t length;
    char data[];
};
#define PIECE_CAPACITY (PIECE_BYTES - sizeof(struct spool_piece))

static uint64_t full_bytes;

bool spool_add(struct spool *spool, struct bytes data)
{
    while (data.length) {
        if (!spool->first || spool->last->length == PIECE_CAPACITY) {
            struct spool_piece *piece = memory_alloc(MEMORY_BUFFERS, PIECE_BYTES);
            if (!piece)
                return false;
            *piece = (struct spool_piece){0};
            *(spool->first ? &spool->last->next : &spool->first) = piece;
            spool->last = piece;
        }
        size_t length = MIN(data.length, PIECE_CAPACITY - spool->last->length);
        memcpy(spool->last->data + spool->last->length, data.data, length);
        spool->last->length += length;
        spool->length += length;
        data = (struct bytes){data.data + length, data.length - length};
    }
    return true;
}

struct bytes spool_peek(const struct spool *spool)
{
    const struct spool_piece *piece = spool->first;
    return piece ? (struct bytes){piece->data + spool->position, piece->length - spool->position}
                 : BYTES("");
}

void spool_advance(struct spool *spool, size_t length)
{
    struct spool_piece *piece = spool->first;
    spool->length -= length;
    spool->position += length;
    if (piece && spool->position == piece->length) {
        spool->first = piece->next;
        spool->position = 0;
        memory_free(MEMORY_BUFFERS, piece);
    }
}

void spool_clear(struct spool *spool)
{
    while (spool->first)
        spool_advance(spool, spool_peek(spool).length);
}

bool spool_is_full(const struct spool *spool)
{
    return spool->length >= full_bytes;
}

static bool start(struct buffer *error)
{
    (void)error;
    full_bytes = (uint64_t)MIN(GIB, (int64_t)machine_memory_bytes() / SHARE_OF_MACHINE);
    return true;
}
MODULE(sync_buffer, .start = start)
