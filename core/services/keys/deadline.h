/* Parses and applies a key's expiry time, which commands give as EX, PX, EXAT or PXAT. */
#pragma once

#include "core/engine/command/call.h"

enum deadline_form {
    DEADLINE_NONE,
    DEADLINE_EX,
    DEADLINE_PX,
    DEADLINE_EXAT,
    DEADLINE_PXAT,
};

static inline int64_t deadline_unit_ms(enum deadline_form form)
{
    return form == DEADLINE_EX || form == DEADLINE_EXAT ? 1000 : 1;
}

/* Returns DEADLINE_NONE if the word is not EX, PX, EXAT or PXAT. */
enum deadline_form deadline_form_of(struct bytes word);

/* Converts an argument to a Unix time in milliseconds. SET and related commands require a positive
 * number, and EXPIRE accepts any. Returns false if it has replied with an error. */
MUST_CHECK bool call_deadline(struct call *call, size_t argument, enum deadline_form form,
                              bool must_be_positive, int64_t *deadline_ms);

/* Gives an existing key the deadline in `times`, or deletes the key if that deadline has passed.
 * Returns false if it has replied with an error. */
MUST_CHECK bool call_set_deadline(struct call *call, struct key *key, struct item_times times);
/* Announces and logs the key's new deadline. */
void call_announce_deadline(struct call *call, struct key *key);
/* Removes the key's deadline, or replaces it with a rule's max-ttl if one applies. Returns false if
 * the key had no deadline. */
bool call_persist(struct call *call, struct key *key);
