/* Checks that must hold of the rig's server whatever it was asked, and whichever allocation
 * failed. */
#pragma once

#include "tests/unit/core/rig.h"

/* Takes one whole reply or push off the front. Fails the test if that is not well-formed RESP. */
struct bytes audit_take_reply(struct bytes *text);

/* Replaces `out` by a text with every live key, its value and its deadlines. Equal keyspaces give
 * equal texts, whatever their encodings. Fails the test if a collection is empty, or if its count
 * and its listing differ. */
void audit_keyspace(struct buffer *out);

/* On an empty keyspace: starts to follow the journal. */
void audit_log_begin(void);
/* Empties the keyspace and runs what was logged, which must make the same keyspace again. False if
 * the journal has declared a gap, so that there is nothing to compare. */
bool audit_log_end(void);
