#include "core/store/pack/collection_prefetch.h"

#include "core/base/hash.h"
#include "core/store/pack/pack.h"
#include "core/store/pack/slots.h"

enum { BITS_MAX = 32, SLOTS_SEEN = 8 };

/* Each of these steps reads what the previous step prefetched, and returns the address to prefetch
 * next. */

static const void *find_part(struct collection_prefetch *guess)
{
    struct pack start;
    struct records records;
    const void *table = prefetch_beyond(guess->next, COLLECTION_RECORDS_AT);
    if (!prefetch_peek(&start, guess->next, sizeof start))
        return NULL;
    if (start.size != 0) {
        pack_prefetch_bytes(guess->next, start.size);
        return NULL;
    }
    if (!guess->member.data || !prefetch_peek(&records, table, sizeof records) ||
        records.bits > BITS_MAX)
        return NULL;
    unsigned bits;
    uint64_t hash = hash_bytes(guess->member);
    size_t index = part_index_of(&records, hash, &bits);
    guess->tag = tag_in(hash << bits);
    const void *part_array = records.bits ? records.parts : table;
    if (records.bits > PART_ARRAY_BITS &&
        !prefetch_peek(
            &part_array,
            prefetch_beyond(records.part_arrays, index / PART_ARRAY_LENGTH * sizeof part_array),
            sizeof part_array))
        return NULL;
    return prefetch_beyond(part_array, index % PART_ARRAY_LENGTH * sizeof(struct record_part));
}

static const void *find_home(struct collection_prefetch *guess)
{
    struct record_part part;
    return prefetch_peek(&part, guess->next, sizeof part)
               ? prefetch_beyond(part.slots, home_of(guess->tag, part.homes) * sizeof *part.slots)
               : NULL;
}

static const void *find_record(struct collection_prefetch *guess)
{
    uint64_t slots[SLOTS_SEEN], found = 0;
    if (!prefetch_peek(slots, guess->next, sizeof slots))
        return NULL;
    for (size_t i = 0; i < SLOTS_SEEN; i++)
        found = tag_in(slots[i]) == guess->tag ? slots[i] : found;
    return record_in(found);
}

OUT_OF_LINE HOT_PATH void collections_prefetch(struct collection_prefetch *guesses, size_t count)
{
    count = prefetch_take_step(guesses, count, find_part);
    count = prefetch_take_step(guesses, count, find_home);
    prefetch_take_step(guesses, count, find_record);
}
