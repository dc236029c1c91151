/* A short ordered list of strings, stored contiguously in one buffer. It holds a user's password
 * hashes, patterns or command rules. A zeroed struct is an empty list. `records.failed` is set when
 * memory runs out. */
#pragma once

#include "core/base/buffer.h"

enum { ACL_TEXT_BYTES_MAX = 4096, ACL_ENTRIES_MAX = 10000 };

struct acl_entry {
    uint16_t length;
    uint16_t number; /* the list's owner defines the meaning of `number` and `flags` */
    uint16_t flags;
    char text[];
};

struct acl_entries {
    struct buffer records;
    size_t count;
};

static inline struct bytes acl_entry_text(const struct acl_entry *entry)
{
    return (struct bytes){entry->text, entry->length};
}

static inline size_t acl_entry_size(size_t length)
{
    return roundup(sizeof(struct acl_entry) + length, _Alignof(struct acl_entry));
}

/* Returns the next entry, the first entry if `entry` is NULL, or NULL after the last entry. */
static inline struct acl_entry *acl_entry_after(const struct acl_entries *list,
                                                const struct acl_entry *entry)
{
    size_t offset =
        entry ? (size_t)((const char *)entry - list->records.data) + acl_entry_size(entry->length)
              : 0;
    return offset < list->records.length ? (void *)(list->records.data + offset) : NULL;
}

#define ACL_EACH(entry, list)                                                                      \
    for (struct acl_entry * (entry) = NULL; ((entry) = acl_entry_after(list, entry));)

struct acl_entry *acl_entries_find(const struct acl_entries *list, struct bytes text);
/* Returns the entry for `text`, adding it if it is absent, or NULL if memory runs out. The text
 * must be at most ACL_TEXT_BYTES_MAX bytes long. */
struct acl_entry *acl_entries_add(struct acl_entries *list, struct bytes text);
/* Removes every entry that the predicate accepts, and returns whether there was one. */
bool acl_entries_remove(struct acl_entries *list, struct bytes text,
                        bool (*is_match)(struct bytes entry, struct bytes text));
struct acl_entries acl_entries_copy(const struct acl_entries *list);
/* Frees the entries. The list is then empty and can be reused. */
void acl_entries_free(struct acl_entries *list);
