/* A hash: the object of a TYPE_HASH item. Fields map to values, and each may have a deadline.
 *
 * It takes one of three forms, and only ever moves down this list:
 *
 *     a bare pack of field, value                 while it is small
 *     a pack of field, value, deadline            while it is small, once a field has had one
 *     a table (core/types/hashes/table.h)
 *
 * A change may move the object, even if it fails, so it takes a `struct hash **`; the owner of an
 * item then calls item_set_object. This container has no clock: a dead field is there until it is
 * removed, and readers ask hash_field_is_expired. */
#pragma once

#include "core/base/number.h"
#include "core/base/random.h"

struct hash;

#define HASH_DEADLINE_MAX_MS (((int64_t)1 << 46) - 1)
#define HASH_KEEP_DEADLINE ((int64_t)-1)

/* Valid until the hash next changes. It may point into itself, so it is not copied. */
struct hash_field {
    struct bytes name, value;
    int64_t deadline_ms; /* 0 for none */
    char name_text[INTEGER_TEXT_MAX], value_text[INTEGER_TEXT_MAX];
};

static inline bool hash_field_is_expired(const struct hash_field *field, int64_t now_ms)
{
    return field->deadline_ms && field->deadline_ms < now_ms;
}

/* NULL if memory has run out. */
MUST_CHECK struct hash *hash_new(void);
/* At once, however big; a core that serves clients passes hash_free_step to lazy_free. */
void hash_free(struct hash *hash);
bool hash_free_step(void *hash, size_t budget);

/* NULL if memory has run out. */
MUST_CHECK struct hash *hash_copy(const struct hash *hash);
const char *hash_encoding(const struct hash *hash);
size_t hash_memory(const struct hash *hash);
uint32_t hash_move_parts(void *hash, uint32_t cursor);

size_t hash_count(const struct hash *hash);
/* The earliest of the fields' deadlines; 0 if none has one. */
int64_t hash_first_deadline_ms(const struct hash *hash);
size_t hash_expired_count(const struct hash *hash, int64_t now_ms);
/* Whether it has fields, and none alive. */
bool hash_is_all_expired(const struct hash *hash, int64_t now_ms);
bool hash_find(const struct hash *hash, struct bytes name, struct hash_field *field);

enum hash_outcome { HASH_FAILED, HASH_ADDED, HASH_REPLACED };

/* Sets a field, with a deadline, 0 for none, or HASH_KEEP_DEADLINE. If memory runs out the content
 * is as it was. Neither string lies within the hash. */
MUST_CHECK enum hash_outcome hash_put(struct hash **hash, struct bytes name, struct bytes value,
                                      int64_t deadline_ms);
/* The field exists. 0 takes its deadline away, which cannot fail. */
MUST_CHECK bool hash_set_deadline(struct hash **hash, struct bytes name, int64_t deadline_ms);
/* False if there was no such field. */
bool hash_remove(struct hash **hash, struct bytes name);

typedef void hash_visitor(const struct hash_field *field, void *context);

/* A walk starts at cursor 0 and is over when this returns 0. Each call visits a few fields, or all
 * of a small hash. The guarantees are records_scan's. */
uint32_t hash_scan(const struct hash *hash, uint32_t cursor, hash_visitor *visit, void *context);
/* A whole walk. */
void hash_visit(const struct hash *hash, hash_visitor *visit, void *context);
/* Visits one field, dead or alive, at random. The hash is not empty. */
void hash_pick(const struct hash *hash, struct random *random, hash_visitor *visit, void *context);
/* Whether that takes constant time. */
bool hash_is_table(const struct hash *hash);

/* Visits and then removes dead fields, `limit` at most. Returns how many. */
size_t hash_remove_expired(struct hash **hash, int64_t now_ms, size_t limit, hash_visitor *visit,
                           void *context);
