#include "core/services/pubsub/push_queue.h"

#include <pthread.h>
#include <stdalign.h>

#include "core/base/memory.h"
#include "core/engine/client/input.h"
#include "core/engine/client/output_limit.h"
#include "core/engine/command/gate.h"
#include "core/runtime/core.h"
#include "core/runtime/mail.h"

enum {
    CHUNK_BYTES = 14 * KIB,
    OUTPUT_BYTES_MAX = 4 * MIB, /* the bytes that delivery will write, to all readers together */
    HELD_BYTES_MAX = 16 * MIB,
};

/* A block of push messages, stored one after another. */
struct chunk {
    struct chunk *next;
    size_t used, capacity;
    alignas(struct push_message) char messages[];
};

static struct push_queue {
    pthread_mutex_t lock;
    struct chunk *first, *last;
    struct push_message *last_push;
    size_t output_bytes, expiry_bytes, held_bytes;
    struct mail mail; /* is posted while the queue has a chunk */
} CACHE_ALIGNED queues[CORES_MAX];

static pthread_mutex_t overflow_lock = PTHREAD_MUTEX_INITIALIZER;
static int overflowing_count;

static void count_overflowing(int change)
{
    pthread_mutex_lock(&overflow_lock);
    STORE_RELAXED(overflowing_count, overflowing_count + change);
    gate_switch_for_all(GATE_SUBSCRIBER, overflowing_count > 0);
    pthread_mutex_unlock(&overflow_lock);
}

static size_t push_size(size_t length)
{
    return roundup(sizeof(struct push_message) + length, alignof(struct push_message));
}

static struct chunk *take_chunks(struct push_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    struct chunk *first = queue->first;
    if (queue->held_bytes > HELD_BYTES_MAX)
        count_overflowing(-1);
    queue->first = queue->last = NULL;
    queue->last_push = NULL;
    queue->held_bytes = 0;
    STORE_RELAXED(queue->output_bytes, 0);
    STORE_RELAXED(queue->expiry_bytes, 0);
    pthread_mutex_unlock(&queue->lock);
    return first;
}

static void deliver_all(struct mail *mail)
{
    struct chunk *chunk = take_chunks(CONTAINER_OF(mail, struct push_queue, mail));
    while (chunk) {
        for (size_t at = 0; at < chunk->used;) {
            struct push_message *push = (void *)(chunk->messages + at);
            at += push_size(push->length);
            push->deliver(push);
        }
        struct chunk *next = chunk->next;
        memory_free(MEMORY_BUFFERS, chunk);
        chunk = next;
    }
}

AT_LOAD(open_queues)
{
    for (struct push_queue *queue = queues; queue < queues + CORES_MAX; queue++)
        *queue = (struct push_queue){.lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                                     .mail.deliver = deliver_all};
}

void push_queue_lock(unsigned core)
{
    pthread_mutex_lock(&queues[core].lock);
}

void push_queue_unlock(unsigned core)
{
    pthread_mutex_unlock(&queues[core].lock);
}

static bool add_chunk(unsigned core, size_t room)
{
    struct push_queue *queue = &queues[core];
    size_t size = MAX(sizeof(struct chunk) + room, CHUNK_BYTES);
    /* One command can post any amount: a copy for each pattern, or a whole transaction's
     * messages. */
    bool is_full = queue->held_bytes > HELD_BYTES_MAX && client_memory_is_over_limit();
    struct chunk *chunk = is_full ? NULL : memory_alloc(MEMORY_BUFFERS, size);
    if (!chunk)
        return false;
    *chunk = (struct chunk){.capacity = size - sizeof *chunk};
    if (queue->held_bytes <= HELD_BYTES_MAX && queue->held_bytes + size > HELD_BYTES_MAX)
        count_overflowing(1);
    queue->held_bytes += size;
    if (queue->last) {
        queue->last->next = chunk;
    } else {
        queue->first = chunk;
        mail_post(core, &queue->mail);
    }
    queue->last = chunk;
    return true;
}

struct push_message *push_queue_begin(unsigned core, const struct push_message *header, size_t room)
{
    struct push_queue *queue = &queues[core];
    struct push_message *push = queue->last_push;
    if (!queue->last || queue->last->capacity - queue->last->used < push_size(room)) {
        if (!add_chunk(core, push_size(room)))
            return NULL;
    } else if (push && push->is_joinable && push->subject == header->subject) {
        push->is_for_expiry |= header->is_for_expiry;
        return push;
    }
    push = queue->last_push = (void *)(queue->last->messages + queue->last->used);
    *push = *header;
    return push;
}

void push_queue_finish(unsigned core, const char *end, size_t readers)
{
    struct push_queue *queue = &queues[core];
    struct push_message *push = queue->last_push;
    size_t length = (size_t)(end - push->data), added = length - push->length;
    push->length = length;
    queue->last->used = (size_t)((char *)push - queue->last->messages) + push_size(length);
    STORE_RELAXED(queue->output_bytes, queue->output_bytes + added * readers);
    if (push->is_for_expiry)
        STORE_RELAXED(queue->expiry_bytes, queue->expiry_bytes + added * readers);
}

void push_queue_seal(unsigned core)
{
    queues[core].last_push = NULL;
}

bool push_queue_post(unsigned core, const struct push_message *header, struct bytes data)
{
    push_queue_lock(core);
    struct push_message *push = push_queue_begin(core, header, data.length);
    if (push)
        push_queue_finish(core, mempcpy(push->data + push->length, data.data, data.length), 1);
    push_queue_unlock(core);
    return push;
}

bool push_queue_blocks_publishers(unsigned core)
{
    return LOAD_RELAXED(queues[core].output_bytes) > OUTPUT_BYTES_MAX;
}

static bool push_queues_block_expiry(size_t waiting_bytes_max)
{
    for (unsigned core = 0; core < core_count; core++)
        if (LOAD_RELAXED(queues[core].expiry_bytes) > waiting_bytes_max)
            return true;
    return false;
}

bool pushes_have_room_for_expiry(void)
{
    return !output_holds_back_expiry() && !push_queues_block_expiry(output_behind_bytes() / 4);
}

bool push_queues_block_commands(void)
{
    return LOAD_RELAXED(overflowing_count) > 0;
}
