/* A short ordered list of texts, laid end to end in one buffer: a user's password hashes, patterns
 * or command rules. All zero is an empty list. When memory runs out, `records.failed` says so. */
#pragma once

#include "core/base/buffer.h"

enum { ACL_TEXT_BYTES_MAX = 4096, ACL_ENTRIES_MAX = 10000 };

struct acl_entry {
    uint16_t length;
    uint16_t number; /* this and `flags` mean what the list's owner likes */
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

/* The first entry if `entry` is NULL; NULL after the last. */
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
/* Adds the text unless it is there; it is at most ACL_TEXT_BYTES_MAX long. NULL for no memory. */
struct acl_entry *acl_entries_add(struct acl_entries *list, struct bytes text);
/* Returns whether it removed any. */
bool acl_entries_remove(struct acl_entries *list, struct bytes text,
                        bool (*is_meant)(struct bytes entry, struct bytes text));
struct acl_entries acl_entries_copy(const struct acl_entries *list);
/* Leaves it empty and usable. */
void acl_entries_free(struct acl_entries *list);
