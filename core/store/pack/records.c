#include "core/store/pack/records.h"

#include "core/base/hash.h"
#include "core/base/memory.h"
#include "core/store/heap/blocks.h"
#include "core/store/pack/slots.h"

enum {
    /* The limits on the average number of records in a part. A part that has not been split yet
     * holds up to twice as many. */
    PART_COUNT_MAX = 512,
    PART_COUNT_MIN = PART_COUNT_MAX / 4,
    /* Names that are added or removed in scan order have adjacent hashes, so one part can be far
     * above the average. This is the limit for a single part. */
    PART_COUNT_CROWDED = 3 * PART_COUNT_MAX,
    /* The load factor of a part. */
    LOAD_MAX_PERCENT = 87,
    LOAD_NEW_PERCENT = 74,
    LOAD_MIN_PERCENT = 40,
    /* The last slots of a part are for overflow, and are no tag's home: SPARE_SLOTS, plus one for
     * every SLOTS_PER_OVERFLOW. */
    SPARE_SLOTS = 4,
    SLOTS_PER_OVERFLOW = 64,
    SLOTS_AHEAD = 16,
    MOVES_PER_STEP = 32,
    PART_BITS_PER_STEP = 2, /* a step that skips the records moves four parts */
};

struct record *record_new(struct records *records, size_t before, struct bytes name, size_t after)
{
    char *block =
        memory_alloc(MEMORY_DATA, before + record_length_size(name.length) + name.length + after);
    if (!block)
        return NULL;
    size_t size = memory_size(block);
    records->bytes += size;
    if (unlikely(size > records->largest_block))
        records->largest_block = (uint16_t)MIN(size, UINT16_MAX);
    memcpy(record_write_length(block + before, name.length), name.data, name.length);
    return (struct record *)(block + before);
}

void record_free(struct records *records, void *block)
{
    records->bytes -= block ? memory_size(block) : 0;
    memory_free(MEMORY_DATA, block);
}

/* ---- Slots */

static inline uint64_t slot_for(uint64_t tag, const struct record *record)
{
    assert(record_in((uintptr_t)record >> SLOT_ALIGNMENT_BITS) == record);
    return tag | (uintptr_t)record >> SLOT_ALIGNMENT_BITS;
}

/* A free slot is not followed, because prefetching an unmapped address costs a page table walk. */
static inline void prefetch_record(const uint64_t *slot)
{
    record_prefetch(*slot == FREE_SLOT ? (const void *)slot : record_in(*slot));
}

/* ---- Parts */

static inline struct record_part *part_at(const struct records *records, size_t index)
{
    return records->bits > PART_ARRAY_BITS
               ? &records->part_arrays[index / PART_ARRAY_LENGTH][index % PART_ARRAY_LENGTH]
           : records->bits ? &records->parts[index]
                           : (struct record_part *)&records->only;
}

static inline size_t part_count(const struct records *records)
{
    return ((size_t)1 << records->bits) - records->unsplit_count;
}

/* The part and the tag of a hash. */
struct spot {
    struct record_part *part;
    unsigned bits; /* number of leading bits that the part's hashes share */
    uint64_t tag;
};

static inline struct spot spot_of(const struct records *records, uint64_t hash)
{
    unsigned bits;
    size_t index = part_index_of(records, hash, &bits);
    return (struct spot){
        .part = part_at(records, index), .bits = bits, .tag = tag_in(hash << bits)};
}

/* Returns the first slot that is free or whose tag is not lower. The part must not be empty. */
static inline uint64_t *seek(struct spot spot)
{
    uint64_t *slot = spot.part->slots + home_of(spot.tag, spot.part->homes);
    while (*slot < spot.tag)
        slot++;
    return slot;
}

/* Copies the part's used slots to `out`, and returns their number. */
static size_t gather(uint64_t *out, const struct record_part *part)
{
    size_t count = 0;
    for (size_t i = 0; count < part->count; i++) {
        out[count] = part->slots[i];
        count += part->slots[i] != FREE_SLOT;
    }
    return count;
}

/* Fills a part from sorted slots. Returns false if they do not leave its last slots free. */
static bool spread(const struct record_part *part, const uint64_t *slots)
{
    memset(part->slots, 0xff, part->length * sizeof *slots);
    for (size_t i = 0, at = 0; i < part->count; i++, at++) {
        at = MAX(at, home_of(slots[i], part->homes));
        if (at + SPARE_SLOTS >= part->length)
            return false;
        part->slots[at] = slots[i];
    }
    return true;
}

static bool build(struct records *records, struct record_part *part, const uint64_t *slots,
                  size_t count)
{
    size_t length = count * 100 / LOAD_NEW_PERCENT + 2 * (size_t)SPARE_SLOTS;
    uint64_t *row = length <= UINT16_MAX ? memory_alloc(MEMORY_DATA, length * sizeof *row) : NULL;
    if (!row)
        return false;
    records->bytes += memory_size(row);
    length = MIN(memory_size(row) / sizeof *row, UINT16_MAX);
    *part = (struct record_part){.slots = row,
                                 .count = (uint16_t)count,
                                 .homes = (uint16_t)length,
                                 .length = (uint16_t)length};
    do /* this ends, because with `homes` at 0 the slots are contiguous and fit */
        part->homes -= (uint16_t)MIN(part->homes, SPARE_SLOTS + length / SLOTS_PER_OVERFLOW);
    while (!spread(part, slots));
    return true;
}

static uint64_t *new_scratch(size_t count)
{
    return memory_alloc(MEMORY_BUFFERS, count * sizeof(uint64_t));
}

OUT_OF_LINE static bool resize(struct records *records, struct record_part *part)
{
    uint64_t *old = part->slots, *scratch = new_scratch(part->count);
    bool is_done = scratch && build(records, part, scratch, gather(scratch, part));
    if (is_done)
        record_free(records, old);
    memory_free(MEMORY_BUFFERS, scratch);
    return is_done;
}

/* ---- Splitting and merging parts. If memory has run out, the table stays as it is. */

static void *new_zeroed(struct records *records, size_t size)
{
    void *block = memory_zalloc(MEMORY_DATA, size);
    records->bytes += block ? memory_size(block) : 0;
    return block;
}

/* Returns the number of part arrays, or 0 while a single one suffices and `parts` points to it
 * directly. */
static size_t part_array_count(const struct records *records)
{
    return records->bits > PART_ARRAY_BITS ? (size_t)1 << (records->bits - PART_ARRAY_BITS) : 0;
}

static void free_part_arrays(struct records *records)
{
    for (size_t i = 0; records->part_arrays && i < part_array_count(records); i++)
        record_free(records, records->part_arrays[i]);
    record_free(records, records->bits ? records->parts : NULL);
}

static bool make_part_arrays(struct records *records)
{
    size_t count = part_array_count(records);
    if (!records->bits)
        return true;
    if (!count)
        return (records->parts = new_zeroed(records, sizeof(struct record_part) << records->bits));
    bool are_made = (records->part_arrays = new_zeroed(records, count * sizeof(void *)));
    for (size_t i = 0; are_made && i < count; i++)
        are_made = (records->part_arrays[i] =
                        new_zeroed(records, sizeof(struct record_part) * PART_ARRAY_LENGTH));
    if (!are_made)
        free_part_arrays(records);
    return are_made;
}

/* Doubles or halves the number of positions for parts. After doubling, every part counts as
 * unsplit. Before halving, every part must be unsplit. */
static bool change_bits(struct records *records, unsigned bits)
{
    bool grows = bits > records->bits;
    uint32_t count = (uint32_t)part_count(records);
    struct records changed = {.count = records->count,
                              .largest_block = records->largest_block,
                              .unsplit_count = grows ? count : 0,
                              .bits = (uint8_t)bits};
    if (!make_part_arrays(&changed))
        return false;
    for (size_t i = 0; i < count; i++)
        *part_at(&changed, i << grows) = *part_at(records, i << !grows);
    free_part_arrays(records);
    changed.bytes += records->bytes;
    *records = changed;
    return true;
}

/* Gives each slot the tag that it has in its half of a split part. Returns the number of slots in
 * the lower half. */
static size_t retag(uint64_t *slots, size_t count, unsigned bits)
{
    size_t lower_count = 0;
    while (lower_count < count && slots[lower_count] <= INT64_MAX)
        lower_count++;
    for (size_t i = 0; i < count; i++) {
        prefetch_record(&slots[MIN(i + SLOTS_AHEAD, count - 1)]);
        const struct record *record = record_in(slots[i]);
        uint64_t slot = slot_for(tag_in(hash_bytes(record_name(record)) << bits), record);
        /* The tag's new lowest bit may reorder slots whose tags were equal. */
        size_t at = i;
        for (; at > 0 && at != lower_count && slots[at - 1] > slot; at--)
            slots[at] = slots[at - 1];
        slots[at] = slot;
    }
    return lower_count;
}

OUT_OF_LINE static void split_next(struct records *records)
{
    if (!records->unsplit_count && !change_bits(records, records->bits + 1U))
        return;
    struct record_part *pair = part_at(records, first_unsplit_index(records)), halves[2] = {0};
    uint64_t *slots = new_scratch(pair->count);
    if (!slots)
        return;
    size_t count = gather(slots, pair), lower_count = retag(slots, count, records->bits);
    if (build(records, &halves[0], slots, lower_count) &&
        build(records, &halves[1], slots + lower_count, count - lower_count)) {
        record_free(records, pair->slots);
        memcpy(pair, halves, sizeof halves);
        records->unsplit_count--;
    } else {
        record_free(records, halves[0].slots);
    }
    memory_free(MEMORY_BUFFERS, slots);
}

OUT_OF_LINE static void merge_last(struct records *records)
{
    if (first_unsplit_index(records) == 0 && !change_bits(records, records->bits - 1U))
        return;
    struct record_part *pair = part_at(records, first_unsplit_index(records) - 2), merged;
    size_t pair_count = (size_t)pair[0].count + pair[1].count;
    uint64_t *slots = pair_count <= PART_COUNT_CROWDED / 2 ? new_scratch(pair_count) : NULL;
    if (!slots)
        return;
    size_t lower_count = gather(slots, &pair[0]);
    size_t count = lower_count + gather(slots + lower_count, &pair[1]);
    for (size_t i = 0; i < count; i++)
        slots[i] = slot_for(tag_in((uint64_t)(i >= lower_count) << 63 | slots[i] >> 1),
                            record_in(slots[i]));
    if (build(records, &merged, slots, count)) {
        record_free(records, pair[0].slots);
        record_free(records, pair[1].slots);
        pair[0] = merged;
        pair[1] = (struct record_part){0};
        if (++records->unsplit_count == 1 && records->bits == 1)
            change_bits(records, 0);
    }
    memory_free(MEMORY_BUFFERS, slots);
}

/* ---- Records */

struct record *records_find(const struct records *records, struct bytes name)
{
    struct spot spot = spot_of(records, hash_bytes(name));
    if (!spot.part->count)
        return NULL;
    for (const uint64_t *slot = seek(spot); tag_in(*slot) == spot.tag && *slot != FREE_SLOT; slot++)
        if (bytes_equal(record_name(record_in(*slot)), name))
            return record_in(*slot);
    return NULL;
}

/* Returns false if the part has to grow first. */
static bool insert(struct spot spot, const struct record *record)
{
    struct record_part *part = spot.part;
    if (part->count * 100 >= part->length * LOAD_MAX_PERCENT)
        return false;
    uint64_t *slot = seek(spot), *gap = slot;
    while (*gap != FREE_SLOT)
        gap++;
    if (gap == &part->slots[part->length - 1])
        return false;
    memmove(slot + 1, slot, (size_t)(gap - slot) * sizeof *slot);
    *slot = slot_for(spot.tag, record);
    part->count++;
    return true;
}

bool records_add(struct records *records, struct record *record)
{
    struct spot spot = spot_of(records, hash_bytes(record_name(record)));
    if (records->count == UINT32_MAX ||
        !(insert(spot, record) || (resize(records, spot.part) && insert(spot, record))))
        return false;
    if (++records->count > part_count(records) * PART_COUNT_MAX ||
        spot.part->count > PART_COUNT_CROWDED)
        split_next(records);
    return true;
}

static uint64_t *slot_of(const struct records *records, const struct record *record,
                         struct spot *spot)
{
    *spot = spot_of(records, hash_bytes(record_name(record)));
    uint64_t *slot = seek(*spot);
    while (record_in(*slot) != record)
        slot++;
    return slot;
}

void records_remove(struct records *records, const struct record *record)
{
    struct spot spot;
    uint64_t *slot = slot_of(records, record, &spot);
    struct record_part *part = spot.part;
    for (; slot[1] != FREE_SLOT && part->slots + home_of(slot[1], part->homes) <= slot; slot++)
        slot[0] = slot[1];
    *slot = FREE_SLOT;
    part->count--;
    if (--records->count < part_count(records) * PART_COUNT_MIN && part_count(records) > 1)
        merge_last(records);
    else if ((part->count + 2 * SPARE_SLOTS) * 100 < part->length * LOAD_MIN_PERCENT)
        resize(records, part);
}

void records_replace(struct records *records, const struct record *record,
                     struct record *replacement)
{
    struct spot spot;
    uint64_t *slot = slot_of(records, record, &spot);
    *slot = slot_for(spot.tag, replacement);
}

/* ---- Scans */

static inline uint32_t position_of(uint32_t first, struct spot spot, uint64_t slot)
{
    return first | (uint32_t)(tag_in(slot) >> 32 >> spot.bits);
}

uint32_t records_scan(const struct records *records, uint32_t cursor, size_t wanted,
                      record_visitor *visit, void *context)
{
    struct spot spot = spot_of(records, (uint64_t)cursor << 32);
    uint32_t span = UINT32_MAX >> spot.bits, first = cursor & ~span, reached = cursor;
    if (!spot.part->count)
        return first + span + 1;
    const uint64_t *slot = seek(spot), *last = &spot.part->slots[spot.part->length - 1];
    for (const uint64_t *ahead = slot; ahead < last && ahead < slot + SLOTS_AHEAD; ahead++)
        prefetch_record(ahead);
    for (size_t count = 0; slot < last; slot++) {
        prefetch_record(slot + MIN(SLOTS_AHEAD, last - slot));
        if (*slot == FREE_SLOT)
            continue;
        uint32_t position = position_of(first, spot, *slot);
        if (count++ >= wanted && position > reached)
            return position;
        reached = MAX(reached, position);
        visit(record_in(*slot), context);
    }
    return first + span + 1;
}

/* Rejection sampling accepts a part with a probability that is proportional to its count. */
struct record *records_random(const struct records *records, struct random *random)
{
    assert(records->count > 0);
    struct spot spot;
    uint64_t usual_count, slot;
    do {
        spot = spot_of(records, random_next(random));
        usual_count = (uint64_t)records->count >> spot.bits;
    } while (spot.bits &&
             random_below(random, usual_count + usual_count / 2 + 1) >= spot.part->count);
    do
        slot = spot.part->slots[random_below(random, spot.part->length)];
    while (slot == FREE_SLOT);
    return record_in(slot);
}

void records_move_parts(struct records *records, uint32_t first, uint32_t last)
{
    unsigned bits;
    size_t last_index = part_index_of(records, (uint64_t)last << 32, &bits);
    if (records->bits)
        records->parts = blocks_move(records->parts);
    for (size_t i = part_index_of(records, (uint64_t)first << 32, &bits); i <= last_index; i++) {
        if (part_array_count(records))
            records->part_arrays[i / PART_ARRAY_LENGTH] =
                blocks_move(records->part_arrays[i / PART_ARRAY_LENGTH]);
        part_at(records, i)->slots = blocks_move(part_at(records, i)->slots);
    }
}

uint32_t records_move_some(struct records *records, uint32_t cursor, record_visitor *move,
                           void *context)
{
    if (!blocks_may_be_draining(records->largest_block)) {
        uint32_t last = cursor | UINT32_MAX >> MAX(records->bits - PART_BITS_PER_STEP, 0);
        records_move_parts(records, cursor, last);
        return last + 1;
    }
    records_move_parts(records, cursor, cursor);
    return records_scan(records, cursor, MOVES_PER_STEP, move, context);
}

/* A part's `length` serves as the cursor, and falls as its records are freed. */
bool records_free_step(struct records *records, size_t budget,
                       void *(*block_of)(struct record *record))
{
    for (; records->freed_count < (size_t)1 << records->bits; records->freed_count++) {
        struct record_part *part = part_at(records, records->freed_count);
        for (; part->length > 0; part->length--) {
            const uint64_t *slot = &part->slots[part->length - 1];
            prefetch_record(slot - MIN(SLOTS_AHEAD, part->length - 1));
            if (*slot == FREE_SLOT)
                continue;
            if (budget-- == 0)
                return false;
            memory_free(MEMORY_DATA, block_of(record_in(*slot)));
        }
        memory_free(MEMORY_DATA, part->slots);
    }
    free_part_arrays(records);
    *records = (struct records){0};
    return true;
}
