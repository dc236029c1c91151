#include "core/session/acl/entries.h"

struct acl_entry *acl_entries_find(const struct acl_entries *list, struct bytes text)
{
    ACL_EACH (entry, list)
        if (bytes_equal(acl_entry_text(entry), text))
            return entry;
    return NULL;
}

struct acl_entry *acl_entries_add(struct acl_entries *list, struct bytes text)
{
    assert(text.length <= ACL_TEXT_BYTES_MAX);
    struct acl_entry *entry = acl_entries_find(list, text);
    if (entry || !buffer_reserve(&list->records, acl_entry_size(text.length)))
        return entry;
    assert(list->records.data);
    entry = memset(list->records.data + list->records.length, 0, acl_entry_size(text.length));
    entry->length = (uint16_t)text.length;
    memcpy(entry->text, text.data, text.length);
    list->records.length += acl_entry_size(text.length);
    list->count++;
    return entry;
}

bool acl_entries_remove(struct acl_entries *list, struct bytes text,
                        bool (*is_match)(struct bytes entry, struct bytes text))
{
    size_t kept = 0, size, count_before = list->count;
    for (size_t offset = 0; offset < list->records.length; offset += size) {
        const struct acl_entry *entry = (void *)(list->records.data + offset);
        size = acl_entry_size(entry->length);
        if (is_match(acl_entry_text(entry), text)) {
            list->count--;
            continue;
        }
        if (kept != offset)
            memmove(list->records.data + kept, entry, size);
        kept += size;
    }
    list->records.length = kept;
    return list->count < count_before;
}

struct acl_entries acl_entries_copy(const struct acl_entries *list)
{
    struct acl_entries copy = {.count = list->count};
    if (list->count)
        buffer_append(&copy.records, buffer_bytes(&list->records));
    return copy;
}

void acl_entries_free(struct acl_entries *list)
{
    buffer_free(&list->records);
    list->count = 0;
}
