/* Reads the strings of a collection one by one, whichever of Redis's encodings holds them. */
#pragma once

#include "core/store/rdb/input.h"

enum sequence_form {
    SEQUENCE_PLAIN, /* a count, and then the strings themselves */
    SEQUENCE_PACK,
    SEQUENCE_ZIPLIST,
    SEQUENCE_ZIPMAP,
    SEQUENCE_INTEGERS,
};

struct sequence {
    enum sequence_form form;
    struct rdb_input *outer; /* which gets any fault */
    struct rdb_input inner;
    struct rdb_scratch whole;
    struct pack *pack;
    uint64_t left;   /* of plain rounds or integers */
    size_t position; /* in a pack; in a zipmap, the strings so far */
    size_t integer_bytes;
};

void sequence_open(struct sequence *sequence, enum sequence_form form, struct rdb_input *input);
/* Whether another round follows: one element, with all the strings that it consists of. */
bool sequence_has_more(struct sequence *sequence);
struct bytes sequence_take(struct sequence *sequence, struct rdb_scratch *scratch);
void sequence_close(struct sequence *sequence);
