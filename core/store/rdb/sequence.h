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
    struct rdb_input *outer; /* faults are reported here */
    struct rdb_input inner;
    struct rdb_scratch whole;
    struct pack *pack;
    uint64_t left;   /* elements left, in the plain and intset forms */
    size_t position; /* offset in a listpack; number of strings read from a zipmap */
    size_t integer_bytes;
};

void sequence_open(struct sequence *sequence, enum sequence_form form, struct rdb_input *input);
/* Whether another element follows. An element may consist of several strings. */
bool sequence_has_more(struct sequence *sequence);
struct bytes sequence_take(struct sequence *sequence, struct rdb_scratch *scratch);
void sequence_close(struct sequence *sequence);
