/* The keymap: the hash table of items, one for each shard and database in use.
 *
 * It is extendible hashing. The top bits of a key's 32-bit hash choose a segment through a
 * directory, the next bits a bucket of one cache line, and the lowest twelve are a tag. A full
 * bucket overflows into the next. A segment is one arena page, which splits or merges on its own,
 * so no resize moves more than a few thousand items or holds two tables. A small table is a single
 * shorter segment. Buckets lie in the order of their hashes: a cursor is a position among the
 * hashes, and means the same whatever is resized.
 *
 * Changes need the shard's lock. keymap_find and the prefetches also work without it, under RCU.
 * All zero is an empty table. */
#pragma once

#include "core/base/random.h"
#include "core/store/keyspace/item.h"

struct bucket;
struct directory;

struct keymap {
    struct directory *directory;
    char readers_line[CACHE_LINE - sizeof(void *)]; /* writers keep off what every reader loads */
    uint64_t count;
    uint32_t resize_count;
    bool is_sparse; /* keymap_shrink has work */
    uint8_t owner;  /* the core on whose NUMA node the segments are */
};

/* A lock-free reader's proof that the table has not changed: `*sequence` is still `seen`. */
struct seqlock_read {
    const uint64_t *sequence;
    uint64_t seen;
};

/* Where an item was found, which saves a second search unless the table has been resized since.
 * All zero if that is not known. */
struct keymap_spot {
    struct bucket *bucket;
    uint32_t slot, resize_count;
};

/* Where the search for a hash starts, in a segment's ring of buckets. */
struct probe {
    struct bucket *buckets;
    unsigned index, mask;
};

uint32_t keymap_hash_of(const struct item *item);

/* Without the lock, the answer counts only if the guard still holds afterwards. It leaves the
 * spot's resize_count to the caller, as a reader keeps off that cache line. */
struct item *keymap_find(const struct keymap *table, uint32_t hash, struct bytes key,
                         struct seqlock_read guard, struct keymap_spot *spot);

/* Grows the table if that hash needs it. False if memory has run out. */
MUST_CHECK bool keymap_reserve(struct keymap *table, uint32_t hash);
/* The key is not there yet. False if memory has run out. */
MUST_CHECK bool keymap_insert(struct keymap *table, uint32_t hash, struct item *item);
/* `hash` is the item's, or one for which it is a match. Neither moves any other item. */
void keymap_replace(struct keymap *table, uint32_t hash, const struct item *item,
                    struct keymap_spot spot, struct item *replacement);
void keymap_remove(struct keymap *table, uint32_t hash, const struct item *item,
                   struct keymap_spot spot);

/* The items that may have this hash, found without reading any. Returns how many. */
enum { KEYMAP_MATCHES_MAX = 16 };
size_t keymap_matches(const struct keymap *table, uint32_t hash,
                      struct item *items[static KEYMAP_MATCHES_MAX]);

/* Two hints, to be given some hundred nanoseconds apart. The first returns what the second takes,
 * with no buckets if the table has none. The second returns the likely item, which only keymap_find
 * can vouch for. If that may have overflowed, the probe moves on for another such call; if it is
 * not there at all, the probe loses its buckets. */
struct probe keymap_prefetch_bucket(const struct keymap *table, uint32_t hash);
const struct item *keymap_prefetch_item(struct probe *probe, uint32_t hash);
/* The bucket that a probe has come to, once more. */
void keymap_prefetch_probe(struct probe probe);
/* The first hint, for a writer. */
struct probe keymap_prefetch_bucket_for_write(const struct keymap *table, uint32_t hash);
/* A hint, for a writer who will insert or remove. */
void keymap_prefetch_segment_for_write(const struct keymap *table, uint32_t hash);

/* Visits the items whose hashes lie in the bucket at `cursor`, and returns the next cursor. A walk
 * starts at 0 and is over at KEYMAP_END. It visits every item that is there throughout exactly
 * once. The visitor may remove or replace the item that it is given. */
#define KEYMAP_END ((uint64_t)1 << 32)
typedef void keymap_visitor(struct item *item, void *context);
uint64_t keymap_scan(const struct keymap *table, uint64_t cursor, keymap_visitor *visit,
                     void *context);

/* Repeats keymap_scan for up to `bucket_count` buckets, and returns the next cursor. */
uint64_t keymap_scan_buckets(const struct keymap *table, uint64_t cursor, unsigned bucket_count,
                             keymap_visitor *visit, void *context);

/* Nearly uniform. The table is not empty. */
struct item *keymap_random(const struct keymap *table, struct random *random);

/* Merges or shortens one segment, or else clears is_sparse. */
void keymap_shrink(struct keymap *table);

/* Frees about `budget` items of a table that is no longer reachable, and in the end the table.
 * `cursor` starts at 0. Returns true when nothing is left. */
bool keymap_free_step(struct keymap *table, uint64_t *cursor, size_t budget);

/* Of the segments and the directory. */
size_t keymap_memory(const struct keymap *table);
