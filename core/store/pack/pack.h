/* A pack: a short sequence of strings in one MEMORY_DATA block, in Redis's listpack format.
 *
 *     size (4)   count (2)   entry ...   0xff
 *     entry:     encoding   content   length of those two, written to be read backwards
 *
 * A string that is a canonical integer is stored as one. An entry is named by its offset, `at`:
 * from PACK_FIRST up to pack_end, which is past the last. A change keeps the offsets up to its own
 * valid, but may move the block, so it takes a `struct pack **`. One that fails changes nothing. */
#pragma once

#include "core/base/number.h"

enum {
    PACK_FIRST = 6,
    PACK_EMPTY_SIZE = 7,
    PACK_SIZE_MAX = 1 << 30,
};

struct pack {
    /* Never below PACK_EMPTY_SIZE, so a type's other forms may start with a smaller number. */
    uint32_t size;
    uint16_t count; /* see pack_count */
    uint8_t entries[];
};
static_assert(offsetof(struct pack, entries) == PACK_FIRST, "the entries follow the header");

struct pack_entry {
    struct bytes text; /* within the pack; its data is NULL for an integer */
    int64_t integer;
};

/* These return NULL if memory has run out. */
MUST_CHECK struct pack *pack_new(void);
MUST_CHECK struct pack *pack_copy(const struct pack *pack);
/* A copy of bytes that pack_is_valid has passed. */
MUST_CHECK struct pack *pack_from_bytes(struct bytes bytes);
void pack_free(struct pack *pack);

/* Whether anyone's bytes are a whole, well-formed pack. A foreign one may hold an integer as text,
 * or in a wider encoding than it needs; it reads correctly, but pack_find does not see such an
 * entry. So a collection is built from a foreign pack's entries, and does not adopt it. */
bool pack_is_valid(struct bytes bytes);

static inline struct bytes pack_bytes(const struct pack *pack)
{
    return (struct bytes){(const char *)pack, pack->size};
}

static inline size_t pack_end(const struct pack *pack)
{
    return pack->size - 1;
}

/* Takes constant time below 65,535 entries. */
size_t pack_count(const struct pack *pack);
/* The block's real size. */
size_t pack_memory(const struct pack *pack);
/* By how much that value would grow a pack. */
size_t pack_entry_size(struct bytes value);

/* ---- Reading. `at` is an entry, unless the end is mentioned. */

/* For a walk, whose every step would else wait for the one before: asks for the start at once. */
static inline void pack_prefetch_bytes(const void *pack, size_t size)
{
    uintptr_t end = (uintptr_t)pack + MIN(size, (size_t)16 * CACHE_LINE);
    for (uintptr_t at = ((uintptr_t)pack | (CACHE_LINE - 1)) + 1; at < end; at += CACHE_LINE)
        __builtin_prefetch((const void *)at); // NOLINT: it may lie past a guess
}

static inline void pack_prefetch(const struct pack *pack)
{
    pack_prefetch_bytes(pack, pack->size);
}

size_t pack_next(const struct pack *pack, size_t at);
/* `at` is past PACK_FIRST, and may be the end. */
size_t pack_previous(const struct pack *pack, size_t at);
/* `count` entries on from `at`, which may be the end; the end if there are fewer. */
size_t pack_skip(const struct pack *pack, size_t at, size_t count);
/* The entry with that index, from the nearer side; the end if there is none. */
size_t pack_seek(const struct pack *pack, size_t index);

/* Both return the next entry's offset. The text of an integer is written to `scratch`. */
size_t pack_read(const struct pack *pack, size_t at, struct pack_entry *entry);
size_t pack_read_text(const struct pack *pack, size_t at, char scratch[static INTEGER_TEXT_MAX],
                      struct bytes *text);

bool pack_equals(const struct pack *pack, size_t at, struct bytes value);
/* Compares the entry at `from`, which may be the end, and every `stride`th after it. Returns the
 * first that equals `value`, or 0. */
size_t pack_find(const struct pack *pack, size_t from, struct bytes value, size_t stride);

/* ---- Changing. `at` may be the end. No value may lie within the pack itself. They fail if memory
 * runs out or the pack would outgrow PACK_SIZE_MAX. */

/* Puts `count` values in the place of up to `removed` entries. It cannot fail unless it grows. */
MUST_CHECK bool pack_splice(struct pack **pack, size_t at, size_t removed,
                            const struct bytes *values, size_t count);

/* Before the entry at `at`. */
MUST_CHECK static inline bool pack_insert(struct pack **pack, size_t at, struct bytes value)
{
    return pack_splice(pack, at, 0, &value, 1);
}

MUST_CHECK static inline bool pack_append(struct pack **pack, struct bytes value)
{
    return pack_insert(pack, pack_end(*pack), value);
}

MUST_CHECK static inline bool pack_replace(struct pack **pack, size_t at, struct bytes value)
{
    return pack_splice(pack, at, 1, &value, 1);
}

/* Up to `count` entries. What followed them is then at `at`. */
void pack_delete(struct pack **pack, size_t at, size_t count);

/* Moves the entries from `at` on to a new pack, and returns that; or NULL. */
MUST_CHECK struct pack *pack_split(struct pack **pack, size_t at);
/* Appends copies of all the entries of another pack. */
MUST_CHECK bool pack_join(struct pack **pack, const struct pack *tail);
