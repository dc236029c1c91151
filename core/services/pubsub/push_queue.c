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
    SHEET_BYTES = 14 * KIB,
    OUTPUT_BYTES_MAX = 4 * MIB, /* what delivery will write, to all readers together */
    HELD_BYTES_MAX = 16 * MIB,
};

/* Letters, one after another. */
struct sheet {
    struct sheet *next;
    size_t used, capacity;
    alignas(struct push_message) char letters[];
};

static struct inbox {
    pthread_mutex_t lock;
    struct sheet *first, *last;
    struct push_message *last_letter;
    size_t output_bytes, expiry_bytes, held_bytes;
    struct mail bell; /* is posted while there is a sheet */
} CACHE_ALIGNED inboxes[CORES_MAX];

static pthread_mutex_t overflow_lock = PTHREAD_MUTEX_INITIALIZER;
static int overflowing_count;

static void count_overflowing(int change)
{
    pthread_mutex_lock(&overflow_lock);
    STORE_RELAXED(overflowing_count, overflowing_count + change);
    gate_switch_for_all(GATE_SUBSCRIBER, overflowing_count > 0);
    pthread_mutex_unlock(&overflow_lock);
}

static size_t letter_size(size_t length)
{
    return roundup(sizeof(struct push_message) + length, alignof(struct push_message));
}

static struct sheet *take_sheets(struct inbox *inbox)
{
    pthread_mutex_lock(&inbox->lock);
    struct sheet *first = inbox->first;
    if (inbox->held_bytes > HELD_BYTES_MAX)
        count_overflowing(-1);
    inbox->first = inbox->last = NULL;
    inbox->last_letter = NULL;
    inbox->held_bytes = 0;
    STORE_RELAXED(inbox->output_bytes, 0);
    STORE_RELAXED(inbox->expiry_bytes, 0);
    pthread_mutex_unlock(&inbox->lock);
    return first;
}

static void deliver_all(struct mail *bell)
{
    struct sheet *sheet = take_sheets(CONTAINER_OF(bell, struct inbox, bell));
    while (sheet) {
        for (size_t at = 0; at < sheet->used;) {
            struct push_message *letter = (void *)(sheet->letters + at);
            at += letter_size(letter->length);
            letter->deliver(letter);
        }
        struct sheet *next = sheet->next;
        memory_free(MEMORY_BUFFERS, sheet);
        sheet = next;
    }
}

AT_LOAD(open_inboxes)
{
    for (struct inbox *inbox = inboxes; inbox < inboxes + CORES_MAX; inbox++)
        *inbox = (struct inbox){.lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                                .bell.deliver = deliver_all};
}

void push_queue_lock(unsigned core)
{
    pthread_mutex_lock(&inboxes[core].lock);
}

void push_queue_unlock(unsigned core)
{
    pthread_mutex_unlock(&inboxes[core].lock);
}

static bool add_sheet(unsigned core, size_t room)
{
    struct inbox *inbox = &inboxes[core];
    size_t size = MAX(sizeof(struct sheet) + room, SHEET_BYTES);
    /* One command can post without end: a copy for each pattern, or a whole transaction's. */
    bool is_full = inbox->held_bytes > HELD_BYTES_MAX && client_memory_is_over_limit();
    struct sheet *sheet = is_full ? NULL : memory_alloc(MEMORY_BUFFERS, size);
    if (!sheet)
        return false;
    *sheet = (struct sheet){.capacity = size - sizeof *sheet};
    if (inbox->held_bytes <= HELD_BYTES_MAX && inbox->held_bytes + size > HELD_BYTES_MAX)
        count_overflowing(1);
    inbox->held_bytes += size;
    if (inbox->last) {
        inbox->last->next = sheet;
    } else {
        inbox->first = sheet;
        mail_post(core, &inbox->bell);
    }
    inbox->last = sheet;
    return true;
}

struct push_message *push_queue_begin(unsigned core, const struct push_message *heading,
                                      size_t room)
{
    struct inbox *inbox = &inboxes[core];
    struct push_message *letter = inbox->last_letter;
    if (!inbox->last || inbox->last->capacity - inbox->last->used < letter_size(room)) {
        if (!add_sheet(core, letter_size(room)))
            return NULL;
    } else if (letter && letter->is_joinable && letter->subject == heading->subject) {
        letter->is_for_expiry |= heading->is_for_expiry;
        return letter;
    }
    letter = inbox->last_letter = (void *)(inbox->last->letters + inbox->last->used);
    *letter = *heading;
    return letter;
}

void push_queue_finish(unsigned core, const char *end, size_t readers)
{
    struct inbox *inbox = &inboxes[core];
    struct push_message *letter = inbox->last_letter;
    size_t length = (size_t)(end - letter->data), added = length - letter->length;
    letter->length = length;
    inbox->last->used = (size_t)((char *)letter - inbox->last->letters) + letter_size(length);
    STORE_RELAXED(inbox->output_bytes, inbox->output_bytes + added * readers);
    if (letter->is_for_expiry)
        STORE_RELAXED(inbox->expiry_bytes, inbox->expiry_bytes + added * readers);
}

void push_queue_seal(unsigned core)
{
    inboxes[core].last_letter = NULL;
}

bool push_queue_post(unsigned core, const struct push_message *heading, struct bytes data)
{
    push_queue_lock(core);
    struct push_message *letter = push_queue_begin(core, heading, data.length);
    if (letter)
        push_queue_finish(core, mempcpy(letter->data + letter->length, data.data, data.length), 1);
    push_queue_unlock(core);
    return letter;
}

bool push_queue_blocks_publishers(unsigned core)
{
    return LOAD_RELAXED(inboxes[core].output_bytes) > OUTPUT_BYTES_MAX;
}

static bool push_queues_block_expiry(size_t waiting_bytes_max)
{
    for (unsigned core = 0; core < core_count; core++)
        if (LOAD_RELAXED(inboxes[core].expiry_bytes) > waiting_bytes_max)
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
