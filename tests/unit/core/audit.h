/* Consistency checks that the rig's server must pass after any commands, and after any failed
 * allocation. */
#pragma once

#include "tests/unit/core/rig.h"

/* Takes one whole reply or push off the front. Fails the test if that is not well-formed RESP. */
struct bytes audit_take_reply(struct bytes *text);

/* Replaces `out` by a text with every live key, its value and its deadlines. Equal keyspaces give
 * equal texts, whatever their encodings. Fails the test if a collection is empty, or if its count
 * and its listing differ. */
void audit_keyspace(struct buffer *out);

/* Starts recording the journal. The keyspace must be empty. */
void audit_log_begin(void);
/* Empties the keyspace and replays the journal, which must rebuild the same keyspace. Returns false
 * if the journal has declared a gap, so that there is nothing to compare. */
bool audit_log_end(void);
