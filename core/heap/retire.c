#include "core/heap/retire.h"

#include <string.h>
#include <urcu/urcu-qsbr.h>

#include "core/base/memory.h"
#include "core/heap/arena.h"
#include "core/heap/heap.h"
#include "core/worker/core.h"
#include "core/worker/mail.h"

enum {
    BATCH_ENTRIES = 1016,
    BATCH_BYTES = 256 * 1024,
    FREE_AHEAD = 64, /* a free takes a few nanoseconds, and neighbours often share a page */
    BATCHES_FREED_PER_TURN = 4,
    /* An entry is a pointer, with its kind in the low bits and the core to free it on top. */
    KIND_MASK = 3,
    OWNER_SHIFT = 56,
};
#define BATCH_AGE_NS (2 * NS_PER_MS)

enum retired_kind { RETIRED_SLOT, RETIRED_PAGE, RETIRED_BLOCK };

struct batch {
    struct rcu_head grace;
    struct mail mail;
    struct batch *next;
    int64_t bytes;
    unsigned origin, count;
    uint64_t entries[BATCH_ENTRIES];
};
static_assert(sizeof(struct batch) <= 8192, "fills an allocator class");

static int64_t bytes_in_flight CACHE_ALIGNED;

/* A core gathers in a batch of its own and sends off copies, so it can always retire. */
static _Thread_local struct batch gathered;
static _Thread_local uint64_t gathered_since_ns;
static _Thread_local struct batch *ripe; /* to be freed between turns */
static _Thread_local size_t sent_this_turn;

static void *pointer_of(uint64_t entry)
{
    return (void *)(entry & ((1ULL << OWNER_SHIFT) - 1) & ~(uint64_t)KIND_MASK); // NOLINT
}

static void free_entry(uint64_t entry)
{
    void *pointer = pointer_of(entry);
    if ((entry & KIND_MASK) == RETIRED_SLOT) {
        heap_free(pointer);
    } else if ((entry & KIND_MASK) == RETIRED_PAGE) {
        arena_give_page(pointer);
    } else {
        memory_count(MEMORY_DATA, (int64_t)memory_size(pointer));
        memory_free(MEMORY_DATA, pointer);
    }
}

/* Frees those of the first `count` entries that are this core's to free, and keeps the others. */
HOT_PATH static void free_own_entries(struct batch *batch, unsigned count)
{
    uint64_t own[BATCH_ENTRIES];
    unsigned kept = 0, own_count = 0;
    for (unsigned i = 0; i < batch->count; i++) { /* a branch here would be a toss of a coin */
        uint64_t entry = own[own_count] = batch->entries[kept] = batch->entries[i];
        bool is_own = (i < count) & (entry >> OWNER_SHIFT == this_core.index);
        own_count += is_own;
        kept += !is_own;
    }
    for (unsigned i = 0, asked = 0; i < own_count; i++) {
        for (; asked < MIN(i + FREE_AHEAD, own_count); asked++)
            if ((own[asked] & KIND_MASK) == RETIRED_SLOT)
                heap_prefetch_free(pointer_of(own[asked]));
        free_entry(own[i]);
    }
    batch->count = kept;
}

static void pass_on(struct batch *batch)
{
    free_own_entries(batch, batch->count);
    if (batch->count) {
        mail_post((unsigned)(batch->entries[0] >> OWNER_SHIFT), &batch->mail);
        return;
    }
    __atomic_fetch_sub(&bytes_in_flight, batch->bytes, __ATOMIC_RELAXED);
    memory_free(MEMORY_BUFFERS, batch);
}

static void add_ripe(struct batch *batch)
{
    batch->next = ripe;
    ripe = batch;
}

static void on_mail(struct mail *mail)
{
    add_ripe(CONTAINER_OF(mail, struct batch, mail));
}

static void on_grace(struct rcu_head *grace)
{
    struct batch *batch = CONTAINER_OF(grace, struct batch, grace);
    mail_post(batch->origin, &batch->mail);
}

static bool send_off(void)
{
    size_t size = offsetof(struct batch, entries) + gathered.count * sizeof gathered.entries[0];
    struct batch *batch = memory_alloc(MEMORY_BUFFERS, size);
    if (!batch)
        return false;
    memcpy(batch, &gathered, size);
    batch->mail = (struct mail){.deliver = on_mail};
    batch->origin = this_core.index;
    __atomic_fetch_add(&bytes_in_flight, batch->bytes, __ATOMIC_RELAXED);
    gathered.count = 0;
    gathered.bytes = 0;
    sent_this_turn++;
    if (core_count > 1)
        urcu_qsbr_call_rcu(&batch->grace, on_grace);
    else
        add_ripe(batch);
    return true;
}

/* With no memory even for a batch, the core waits out a grace period and frees the older half,
 * which its command is done with. Slots of other cores cannot be sent home, so if there are only
 * those, one is given up. */
OUT_OF_LINE static void make_room(void)
{
    if (send_off())
        return;
    urcu_qsbr_synchronize_rcu();
    free_own_entries(&gathered, BATCH_ENTRIES / 2);
    if (gathered.count > BATCH_ENTRIES - 2 && !send_off())
        gathered.count--;
}

static void add(void *pointer, enum retired_kind kind, unsigned owner, size_t size)
{
    if (gathered.count == 0)
        gathered_since_ns = this_core.now_ns;
    gathered.entries[gathered.count++] = (uintptr_t)pointer | kind | (uint64_t)owner << OWNER_SHIFT;
    gathered.bytes += (int64_t)size;
    memory_count(MEMORY_DATA, -(int64_t)size);
}

static void reserve(unsigned count)
{
    while (unlikely(gathered.count + count > BATCH_ENTRIES))
        make_room();
}

void retire_slot(void *slot, size_t size, void *companion)
{
    unsigned owner = core_count > 1 ? heap_owner(slot) : 0;
    reserve(2);
    add(slot, RETIRED_SLOT, owner, heap_slot_size(size));
    if (unlikely(companion))
        add(companion, RETIRED_BLOCK, owner, memory_size(companion));
}

void retire_page(void *page)
{
    reserve(1);
    add(page, RETIRED_PAGE, this_core.index, ARENA_PAGE_BYTES);
}

void retire_block(void *block)
{
    reserve(1);
    add(block, RETIRED_BLOCK, this_core.index, memory_size(block));
}

int64_t retired_bytes(void)
{
    return LOAD_RELAXED(bytes_in_flight);
}

static void free_ripe(size_t count)
{
    for (; ripe && count > 0; count--) {
        struct batch *batch = ripe;
        ripe = batch->next;
        pass_on(batch);
    }
}

uint64_t retire_tend(void)
{
    urcu_qsbr_quiescent_state();
    if (gathered.count && core_count == 1) {
        free_own_entries(&gathered, gathered.count);
        gathered.bytes = 0;
    } else if (gathered.count && (gathered.bytes >= BATCH_BYTES ||
                                  this_core.now_ns >= gathered_since_ns + BATCH_AGE_NS)) {
        send_off();
    }
    free_ripe(BATCHES_FREED_PER_TURN + sent_this_turn);
    sent_this_turn = 0;
    if (ripe)
        return 0;
    return gathered.count ? gathered_since_ns + BATCH_AGE_NS : NEVER_NS;
}

void retire_flush(void)
{
    if (gathered.count)
        send_off();
    urcu_qsbr_barrier();
    mail_deliver_all();
    free_ripe(SIZE_MAX);
}
