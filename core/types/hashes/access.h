/* A hash key in a command's hands, with the rules for dead fields.
 *
 * No client sees a dead field. Active expiry removes them a few at a time, or the whole key at once
 * when none is left alive. A command removes those that it meets, as it would a dead key, and logs
 * an HDEL first; but a reader only hides them while expiry is held, and in a replay none is dead.
 */
#pragma once

#include "core/engine/command/call.h"
#include "core/types/hashes/hash.h"

struct hash_key {
    struct key key;
    struct hash *hash;    /* NULL if there is no such key */
    int64_t now_ms;       /* for hash_field_is_expired; 0 if no field is */
    int64_t scheduled_ms; /* the expires table looks at the key by then; 0 if it may never */
    bool may_remove_expired;
};

/* Of the first argument. False if it has replied with WRONGTYPE. */
MUST_CHECK bool hash_key_open(struct call *call, struct hash_key *key, enum key_access access);

/* These see only live fields. */
size_t hash_key_count(const struct hash_key *key);
bool hash_key_find(struct hash_key *key, struct bytes name, struct hash_field *field);
/* Creates the key if need be. */
MUST_CHECK enum hash_outcome hash_key_put(struct hash_key *key, struct bytes name,
                                          struct bytes value, int64_t deadline_ms);
bool hash_key_remove(struct hash_key *key, struct bytes name);
/* The field has just been found. */
MUST_CHECK bool hash_key_set_deadline(struct hash_key *key, struct bytes name, int64_t deadline_ms);

/* Ends every change: schedules the key, announces the event, and deletes a hash left empty. */
void hash_key_changed(struct call *call, struct hash_key *key, const char *event);

/* Removes a bounded number of the hash's expired fields, and announces and logs their removal. If
 * all fields have expired, it removes the key. */
void hash_key_expire_fields(struct key *key, int64_t now_ms);
