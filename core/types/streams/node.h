/* A node holds a run of stream entries in one block. It holds the same entries as a listpack node
 * of Redis would, in a smaller form that can be skipped through without decoding the fields.
 *
 *     node:    header   the first entry's field names   entry ...
 *     entry:   size and flags   ms   sequence   [field count]   strings   size, read backwards
 *     string:  a length and the text, or an integer of 1 to 8 bytes
 *
 * The numbers of an entry are varints, and its ID is relative to the node's first ID. An entry that
 * has the node's field names stores only its values. A deleted entry stays as a tombstone until its
 * node is empty. The IDs of live entries ascend; after XSETID, those of tombstones need not. */
#pragma once

#include "core/types/streams/id.h"

/* The flags have the same values in RDB. */
enum entry_flag { ENTRY_IS_DELETED = 1, ENTRY_HAS_NODE_FIELDS = 2 };

enum { NODE_BYTES_MAX = 1 << 30 }; /* also the limit on the strings of one entry */

struct node {
    uint32_t size;
    uint32_t entry_count; /* with tombstones */
    uint32_t field_count;
    uint32_t pack_size; /* of Redis's listpack for this node, less its two counters */
    /* Offsets of entries. All entries before `live_from` are tombstones. */
    uint32_t first_entry, live_from, last_found;
    uint8_t field_names[];
};

/* A record of a stream's index of nodes. It has what trimming needs, so that whole nodes can be
 * dropped without being read. */
struct node_link {
    struct entry_id first_id;
    struct node *node;
    uint32_t live_count, capacity;
};

/* `count` strings, `stride` elements apart. */
struct strings {
    const struct bytes *first;
    size_t count, stride;
};

/* A decoded entry, which is valid until its node is next appended to or freed. */
struct entry {
    struct entry_id id;
    const struct node *node;
    const uint8_t *strings;
    uint32_t offset, next_offset;
    uint32_t field_count;
    unsigned flags;
};

/* Fills in a link to a new node without entries. `capacity` may be 0, or a guess at its size. */
MUST_CHECK bool node_create(struct node_link *link, struct entry_id first_id,
                            struct strings field_names, size_t capacity);
/* `strings` are the values if the flags say so, and otherwise alternate names and values. */
MUST_CHECK bool node_append(struct node_link *link, struct entry_id id, unsigned flags,
                            struct strings strings);
/* Gives back the node's spare capacity, if memory allows. */
void node_shrink(struct node_link *link);
bool node_has_fields(const struct node *node, struct strings field_names);
/* Returns the size that the node has in Redis, where it decides when a node is full. */
size_t node_pack_size(const struct node_link *link);

/* These read the entry that starts at an offset, or the one that ends there. */
void node_read(const struct node_link *link, uint32_t offset, struct entry *entry);
void node_read_back(const struct node_link *link, uint32_t end_offset, struct entry *entry);
/* Reads the first live entry with at least that ID. Returns false if the node has none. */
bool node_seek(const struct node_link *link, struct entry_id id, struct entry *entry);
void node_delete(struct node_link *link, const struct entry *entry);

/* The first byte of a string is its length, or one of these. */
enum { STRING_INTEGER = 0xf6, STRING_16_BITS = 0xfe, STRING_32_BITS = 0xff };

struct bytes node_take_unusual_string(const uint8_t **at, char scratch[static INTEGER_TEXT_MAX]);

/* Reads the string at `*at`, and advances past it. The result may point into `scratch`. */
static inline struct bytes node_take_string(const uint8_t **at,
                                            char scratch[static INTEGER_TEXT_MAX])
{
    size_t length = **at;
    if (length >= STRING_INTEGER)
        return node_take_unusual_string(at, scratch);
    *at += 1 + length;
    return (struct bytes){(const char *)*at - length, length};
}
