#include "core/durability/snapshot/saved_keys.h"

#include "core/base/memory.h"
#include "core/durability/snapshot/pipe.h"

enum {
    PAGE_BITS = 9,
    PAGE_WORDS = 1 << PAGE_BITS,
    /* The lowest bit of a hash is not reliably part of its tag. */
    BIT_SHIFT = 1,
    BIT_MASK = 63,
    WORD_BITS_MAX = 25,
    EXTRA_BITS_FOR_LARGE_VALUES = 3,
};

struct saved_keys saved_keys_for(const struct keymap *table, bool has_large_values)
{
    /* One word serves two buckets. */
    unsigned bits = MAX(keymap_bucket_bits(table), 1U) - 1;
    bits += has_large_values ? EXTRA_BITS_FOR_LARGE_VALUES : 0;
    return (struct saved_keys){.word_bits = MIN(bits, WORD_BITS_MAX)};
}

static size_t word_of(const struct saved_keys *saved, uint32_t hash)
{
    return (uint64_t)hash >> (32 - saved->word_bits);
}

static uint64_t bit_of(uint32_t hash)
{
    return 1ULL << (hash >> BIT_SHIFT & BIT_MASK);
}

static size_t page_count(const struct saved_keys *saved)
{
    return word_of(saved, UINT32_MAX) / PAGE_WORDS + 1;
}

bool saved_keys_has(const struct saved_keys *saved, uint32_t hash)
{
    size_t word = word_of(saved, hash);
    const uint64_t *page = saved->pages ? saved->pages[word / PAGE_WORDS] : NULL;
    return page && page[word % PAGE_WORDS] & bit_of(hash);
}

static void *allocate(size_t size)
{
    void *block = memory_zalloc(MEMORY_BUFFERS, size);
    if (block)
        pipe_count_memory((int64_t)memory_size(block));
    return block;
}

bool saved_keys_add(struct saved_keys *saved, uint32_t hash)
{
    if (!saved->pages && !(saved->pages = allocate(page_count(saved) * sizeof *saved->pages)))
        return false;
    size_t word = word_of(saved, hash);
    uint64_t **page = &saved->pages[word / PAGE_WORDS];
    if (!*page && !(*page = allocate(sizeof **page << MIN(saved->word_bits, PAGE_BITS))))
        return false;
    (*page)[word % PAGE_WORDS] |= bit_of(hash);
    return true;
}

uint32_t saved_keys_group_mask(const struct saved_keys *saved)
{
    return ~(UINT32_MAX >> saved->word_bits) | BIT_MASK << BIT_SHIFT;
}

static void release(void *block)
{
    if (block)
        pipe_count_memory(-(int64_t)memory_size(block));
    memory_free(MEMORY_BUFFERS, block);
}

void saved_keys_free(struct saved_keys *saved)
{
    for (size_t i = 0; saved->pages && i < page_count(saved); i++)
        release(saved->pages[i]);
    release(saved->pages);
    saved->pages = NULL;
}
