#include "core/store/pack/collection_prefetch.h"

#include "core/base/hash.h"
#include "core/base/memory.h"
#include "core/store/pack/pack.h"
#include "core/store/pack/slots.h"

enum { BITS_MAX = 32, SLOTS_SEEN = 8 };

/* Copies whole words from an untrusted address, unless it is outside the arena. A read past the
 * arena's end is safe, because the page descriptors are mapped there. */
__attribute__((no_sanitize("address", "thread"))) static inline bool
peek(void *out, const void *from, size_t size)
{
    typedef uint64_t __attribute__((may_alias)) word;
    if (!memory_is_from_source(from) || (uintptr_t)from % sizeof(word))
        return false;
    for (size_t i = 0; i < size / sizeof(word); i++)
        ((word *)out)[i] = ((const volatile word *)from)[i];
    return true;
}

static inline const void *beyond(const void *start, size_t offset)
{
    return (const void *)((uintptr_t)start + offset); // NOLINT: it may be no pointer
}

/* Each of these steps reads what the previous step prefetched, and returns the address to prefetch
 * next. */

static const void *find_part(struct collection_prefetch *guess)
{
    struct pack start;
    struct records records;
    const void *table = beyond(guess->next, COLLECTION_RECORDS_AT);
    if (!peek(&start, guess->next, sizeof start))
        return NULL;
    if (start.size != 0) {
        pack_prefetch_bytes(guess->next, start.size);
        return NULL;
    }
    if (!guess->member.data || !peek(&records, table, sizeof records) || records.bits > BITS_MAX)
        return NULL;
    unsigned bits;
    uint64_t hash = hash_bytes(guess->member);
    size_t index = part_index_of(&records, hash, &bits);
    guess->tag = tag_in(hash << bits);
    const void *part_array = records.bits ? records.parts : table;
    if (records.bits > PART_ARRAY_BITS &&
        !peek(&part_array,
              beyond(records.part_arrays, index / PART_ARRAY_LENGTH * sizeof part_array),
              sizeof part_array))
        return NULL;
    return beyond(part_array, index % PART_ARRAY_LENGTH * sizeof(struct record_part));
}

static const void *find_home(struct collection_prefetch *guess)
{
    struct record_part part;
    return peek(&part, guess->next, sizeof part)
               ? beyond(part.slots, home_of(guess->tag, part.homes) * sizeof *part.slots)
               : NULL;
}

static const void *find_record(struct collection_prefetch *guess)
{
    uint64_t slots[SLOTS_SEEN], found = 0;
    if (!peek(slots, guess->next, sizeof slots))
        return NULL;
    for (size_t i = 0; i < SLOTS_SEEN; i++)
        found = tag_in(slots[i]) == guess->tag ? slots[i] : found;
    return record_in(found);
}

/* Runs one step for each guess, keeps those that yield an address, and returns their number. */
static inline size_t take_step(struct collection_prefetch *guesses, size_t count,
                               const void *(*step)(struct collection_prefetch *guess))
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (!(guesses[i].next = step(&guesses[i])))
            continue;
        __builtin_prefetch(guesses[i].next);
        __builtin_prefetch(beyond(guesses[i].next, CACHE_LINE - sizeof(uint64_t)));
        guesses[kept++] = guesses[i];
    }
    return kept;
}

OUT_OF_LINE HOT_PATH void collections_prefetch(struct collection_prefetch *guesses, size_t count)
{
    count = take_step(guesses, count, find_part);
    count = take_step(guesses, count, find_home);
    take_step(guesses, count, find_record);
}
