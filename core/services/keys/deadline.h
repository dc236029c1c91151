/* The four ways in which commands give a deadline. */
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

/* DEADLINE_NONE if the word is none of EX, PX, EXAT and PXAT. */
enum deadline_form deadline_form_of(struct bytes word);

/* Reads an argument as a Unix time in milliseconds. SET and its relatives insist on a positive
 * number; EXPIRE takes any. False if it has replied with an error. */
MUST_CHECK bool call_deadline(struct call *call, size_t argument, enum deadline_form form,
                              bool must_be_positive, int64_t *deadline_ms);

/* Gives a key that exists the deadline in `times`, or deletes it if that is past. False if it has
 * replied with an error. */
MUST_CHECK bool call_set_deadline(struct call *call, struct key *key, struct item_times times);
/* Announces and logs the key's new deadline. */
void call_announce_deadline(struct call *call, struct key *key);
/* False if the key had no deadline. A rule's max-ttl takes the deadline's place. */
bool call_persist(struct call *call, struct key *key);
