/* What the list commands share. */
#pragma once

#include "core/engine/command/call.h"
#include "core/types/lists/list.h"

static inline struct list *list_at(const struct key *key)
{
    return item_object(key->item);
}

/* Replies with an array of `count` elements, which exist. */
void list_reply(struct reply *reply, const struct list *list, size_t index, size_t count,
                enum list_end towards);

/* Gives the key its list back after a change, and announces the event. A list that is left empty
 * goes, with its key. */
void list_changed(struct call *call, struct key *key, struct list *list, const char *event);
/* The same for a list that has yet to lose all its elements, which is quicker. */
void list_emptied(struct call *call, struct key *key, const char *event);
