#include "core/store/expiry/wheel.h"

#include <string.h>

#include "core/base/memory.h"
#include "core/base/prefetch.h"
#include "core/store/heap/blocks.h"
#include "core/store/heap/lazy_free.h"

enum {
    SLOT_BITS = 7,
    SLOTS = 1 << SLOT_BITS,
    LEVEL_BITS = 5,
    CLOSED = UINT8_MAX,
    CHUNK_BYTES_MIN = 64,
    CHUNK_BYTES_MAX = 1024,
    HEAP_CAPACITY_MIN = 8,
    MOVES_PER_STEP = 16,
};
static_assert(SLOT_BITS + (WHEEL_LEVELS - 1) * LEVEL_BITS >= 63, "every deadline has a level");

struct wheel_chunk {
    int64_t earliest_ms, latest_ms;
    uint32_t position; /* index in the wheel's heap */
    uint16_t count, capacity;
    uint8_t level; /* CLOSED if the chunk accepts no more entries */
    uint32_t hashes[];
};
#define CHUNK_HEADER_BYTES offsetof(struct wheel_chunk, hashes)

struct wheel_node {
    int64_t due_ms;
    struct wheel_chunk *chunk;
};

static void heap_place(struct wheel *wheel, uint32_t position, struct wheel_node node)
{
    wheel->heap[position] = node;
    node.chunk->position = position;
}

static void heap_raise(struct wheel *wheel, uint32_t position, struct wheel_node node)
{
    for (; position > 0 && wheel->heap[(position - 1) / 2].due_ms > node.due_ms;
         position = (position - 1) / 2)
        heap_place(wheel, position, wheel->heap[(position - 1) / 2]);
    heap_place(wheel, position, node);
}

static bool heap_resize(struct wheel *wheel, uint32_t capacity)
{
    struct wheel_node *heap = memory_realloc(MEMORY_PINNED, wheel->heap, capacity * sizeof *heap);
    if (heap) {
        wheel->heap = heap;
        wheel->heap_capacity = capacity;
    }
    return heap;
}

static void heap_remove_first(struct wheel *wheel)
{
    struct wheel_node last = wheel->heap[--wheel->chunk_count];
    uint32_t position = 0;
    for (uint32_t child; (child = 2 * position + 1) < wheel->chunk_count; position = child) {
        child += child + 1 < wheel->chunk_count &&
                 wheel->heap[child + 1].due_ms < wheel->heap[child].due_ms;
        if (wheel->heap[child].due_ms >= last.due_ms)
            break;
        heap_place(wheel, position, wheel->heap[child]);
    }
    heap_place(wheel, position, last);
    if (wheel->chunk_count > HEAP_CAPACITY_MIN && wheel->chunk_count < wheel->heap_capacity / 4)
        heap_resize(wheel, wheel->heap_capacity / 2);
}

static unsigned level_for(int64_t deadline_ms, int64_t now_ms)
{
    uint64_t distance_ms = deadline_ms > now_ms ? (uint64_t)deadline_ms - (uint64_t)now_ms : 0;
    unsigned bits = 64 - (unsigned)__builtin_clzll(distance_ms | (SLOTS - 1));
    return (bits - SLOT_BITS + LEVEL_BITS - 1) / LEVEL_BITS;
}

static int64_t slot_number(int64_t deadline_ms, unsigned level)
{
    return deadline_ms >> (level * LEVEL_BITS);
}

static struct wheel_chunk **open_slot(const struct wheel *wheel, int64_t deadline_ms,
                                      unsigned level)
{
    return &wheel->open[level][slot_number(deadline_ms, level) & (SLOTS - 1)];
}

static void close_chunk(struct wheel *wheel, struct wheel_chunk *chunk)
{
    if (chunk->level != CLOSED)
        *open_slot(wheel, chunk->earliest_ms, chunk->level) = NULL;
    chunk->level = CLOSED;
}

static uint16_t capacity_of(size_t bytes)
{
    return (uint16_t)((bytes - CHUNK_HEADER_BYTES) / sizeof(uint32_t));
}

OUT_OF_LINE static struct wheel_chunk *new_chunk(struct wheel *wheel, size_t bytes,
                                                 int64_t deadline_ms, unsigned level)
{
    if (wheel->chunk_count == wheel->heap_capacity &&
        !heap_resize(wheel, MAX(2 * wheel->heap_capacity, HEAP_CAPACITY_MIN)))
        return NULL;
    struct wheel_chunk *chunk = memory_alloc(MEMORY_DATA, bytes);
    if (!chunk)
        return NULL;
    *chunk = (struct wheel_chunk){.earliest_ms = deadline_ms,
                                  .latest_ms = deadline_ms,
                                  .capacity = capacity_of(bytes),
                                  .level = (uint8_t)level};
    heap_raise(wheel, wheel->chunk_count++,
               (struct wheel_node){.due_ms = deadline_ms, .chunk = chunk});
    return chunk;
}

OUT_OF_LINE static struct wheel_chunk *enlarge(struct wheel *wheel, struct wheel_chunk *chunk)
{
    size_t bytes = 2 * (CHUNK_HEADER_BYTES + chunk->capacity * sizeof(uint32_t));
    chunk = memory_realloc(MEMORY_DATA, chunk, bytes);
    if (chunk) {
        chunk->capacity = capacity_of(bytes);
        wheel->heap[chunk->position].chunk = chunk;
    }
    return chunk;
}

/* A slot starts with a small chunk, so that a sparse wheel stays small. */
static struct wheel_chunk *chunk_with_room(struct wheel *wheel, int64_t deadline_ms, unsigned level)
{
    if (!wheel->open[level] &&
        !(wheel->open[level] = memory_zalloc(MEMORY_PINNED, SLOTS * sizeof(void *))))
        return NULL;
    struct wheel_chunk **slot = open_slot(wheel, deadline_ms, level), *chunk = *slot;
    bool same_slot =
        chunk && slot_number(chunk->earliest_ms, level) == slot_number(deadline_ms, level);
    if (likely(same_slot && chunk->count < chunk->capacity))
        return chunk;
    if (same_slot && chunk->capacity < capacity_of(CHUNK_BYTES_MAX)) {
        chunk = enlarge(wheel, chunk);
    } else {
        if (chunk)
            close_chunk(wheel, chunk);
        chunk = new_chunk(wheel, same_slot ? CHUNK_BYTES_MAX : CHUNK_BYTES_MIN, deadline_ms, level);
    }
    if (chunk)
        *slot = chunk;
    return chunk;
}

/* Extends a chunk's range of deadlines. The chunk's first hash serves as a random number that
 * decides how early the chunk is due. A slot's width is at most a quarter of its distance, so the
 * due time is always still in the future, and the entries then move to a finer level. */
OUT_OF_LINE static void widen(struct wheel *wheel, struct wheel_chunk *chunk, int64_t deadline_ms)
{
    chunk->earliest_ms = MIN(chunk->earliest_ms, deadline_ms);
    chunk->latest_ms = MAX(chunk->latest_ms, deadline_ms);
    __int128 spread_ms = chunk->latest_ms - chunk->earliest_ms;
    int64_t due_ms = chunk->earliest_ms - (int64_t)(spread_ms * chunk->hashes[0] >> 32);
    heap_raise(wheel, chunk->position, (struct wheel_node){.due_ms = due_ms, .chunk = chunk});
}

bool wheel_add(struct wheel *wheel, uint32_t hash, int64_t deadline_ms, int64_t now_ms)
{
    deadline_ms = MAX(deadline_ms, now_ms - 1); /* all overdue entries share one slot */
    struct wheel_chunk *chunk = chunk_with_room(wheel, deadline_ms, level_for(deadline_ms, now_ms));
    if (!chunk)
        return false;
    chunk->hashes[chunk->count++] = hash;
    wheel->entry_count++;
    STORE_RELAXED(wheel->last_chunk, chunk);
    STORE_RELAXED(wheel->last_hash, &chunk->hashes[chunk->count]);
    if (deadline_ms < chunk->earliest_ms || deadline_ms > chunk->latest_ms)
        widen(wheel, chunk, deadline_ms);
    return true;
}

void wheel_prefetch_for_write(const struct wheel *wheel)
{
    const void *chunk = LOAD_RELAXED(wheel->last_chunk);
    if (!chunk)
        return;
    prefetch_for_write(chunk);
    prefetch_for_write(LOAD_RELAXED(wheel->last_hash));
}

int64_t wheel_due_ms(const struct wheel *wheel)
{
    return wheel->chunk_count ? wheel->heap[0].due_ms : INT64_MAX;
}

static void remove_first_chunk(struct wheel *wheel)
{
    struct wheel_chunk *chunk = wheel->heap[0].chunk;
    heap_remove_first(wheel);
    memory_free(MEMORY_DATA, chunk);
    if (wheel->chunk_count == 0)
        wheel_clear(wheel);
}

OUT_OF_LINE size_t wheel_take(struct wheel *wheel, int64_t now_ms, uint32_t *hashes, size_t limit)
{
    size_t taken = 0;
    while (taken < limit && wheel_due_ms(wheel) < now_ms) {
        struct wheel_chunk *chunk = wheel->heap[0].chunk;
        close_chunk(wheel, chunk);
        uint16_t count = (uint16_t)MIN(limit - taken, chunk->count);
        chunk->count -= count;
        memcpy(hashes + taken, chunk->hashes + chunk->count, count * sizeof *hashes);
        taken += count;
        wheel->entry_count -= count;
        if (chunk->count == 0)
            remove_first_chunk(wheel);
    }
    return taken;
}

uint64_t wheel_backlog(const struct wheel *wheel, int64_t now_ms)
{
    enum { SAMPLES = 64 };
    if (wheel_due_ms(wheel) >= now_ms)
        return 0;
    uint64_t step = wheel->chunk_count / SAMPLES + 1, due = 0;
    for (uint64_t i = 0; i < wheel->chunk_count; i += step)
        if (wheel->heap[i].due_ms < now_ms)
            due += wheel->heap[i].chunk->count * (i ? step : 1);
    return MIN(due, wheel->entry_count);
}

/* A chunk is chosen in proportion to its number of entries, as far as a few tries allow. */
struct wheel_sample wheel_sample(const struct wheel *wheel, struct random *random)
{
    enum { TRIES = 4 };
    for (int try = 1;; try++) {
        uint32_t position = (uint32_t)random_below(random, wheel->chunk_count);
        const struct wheel_chunk *chunk = wheel->heap[position].chunk;
        uint32_t index = (uint32_t)random_below(random, try < TRIES ? capacity_of(CHUNK_BYTES_MAX)
                                                                    : chunk->count);
        if (index < chunk->count)
            return (struct wheel_sample){
                .hash = chunk->hashes[index], .position = position, .index = index};
    }
}

void wheel_drop(struct wheel *wheel, struct wheel_sample sample)
{
    struct wheel_chunk *chunk = wheel->heap[sample.position].chunk;
    chunk->hashes[sample.index] = chunk->hashes[--chunk->count];
    wheel->entry_count--;
    close_chunk(wheel, chunk);
    if (chunk->count == 0) {
        heap_raise(wheel, sample.position,
                   (struct wheel_node){.due_ms = INT64_MIN, .chunk = chunk});
        remove_first_chunk(wheel);
    }
}

uint32_t wheel_move_chunks(struct wheel *wheel, uint32_t cursor)
{
    for (uint32_t end = cursor + MOVES_PER_STEP; cursor < MIN(end, wheel->chunk_count); cursor++) {
        if (!blocks_is_draining(wheel->heap[cursor].chunk))
            continue;
        struct wheel_chunk *chunk = blocks_move(wheel->heap[cursor].chunk);
        wheel->heap[cursor].chunk = chunk;
        if (chunk->level != CLOSED)
            *open_slot(wheel, chunk->earliest_ms, chunk->level) = chunk;
    }
    return cursor < wheel->chunk_count ? cursor : 0;
}

/* In a discarded heap, the first node's due_ms holds the number of chunks left to free. */
static bool free_chunks(void *object, size_t budget)
{
    struct wheel_node *heap = object;
    for (; heap->due_ms > 0 && budget > 0; budget--)
        memory_free(MEMORY_DATA, heap[--heap->due_ms].chunk);
    if (heap->due_ms > 0)
        return false;
    memory_free(MEMORY_PINNED, heap);
    return true;
}

void wheel_clear(struct wheel *wheel)
{
    for (unsigned level = 0; level < WHEEL_LEVELS; level++)
        memory_free(MEMORY_PINNED, wheel->open[level]);
    if (wheel->heap) {
        wheel->heap->due_ms = wheel->chunk_count;
        lazy_free(free_chunks, wheel->heap);
    }
    STORE_RELAXED(wheel->last_chunk, NULL); /* wheel_prefetch_for_write takes no lock */
    memset(wheel->open, 0, sizeof wheel->open);
    wheel->heap = NULL;
    wheel->entry_count = wheel->chunk_count = wheel->heap_capacity = 0;
}
