/* Cuts an RDB stream into records, as its bytes come. It finds where a value ends without decoding
 * it, so that one thread can feed many (core/durability/rdb/value.h decodes). However the stream is
 * split, that takes linear time, and a declared length reserves nothing. */
#pragma once

#include "core/store/keyspace/item.h"
#include "core/store/rdb/layout.h"

/* All zero is the start of a stream. */
struct rdb_reader {
    unsigned version; /* 0 until the header is read */
    uint64_t db;
    struct item_times times;         /* for the next key */
    struct rdb_layout_cursor cursor; /* how far an incomplete record has been checked */
};

enum rdb_record_kind {
    RDB_RECORD_INCOMPLETE, /* call again with the same bytes and more */
    RDB_RECORD_FAULTY,
    RDB_RECORD_KEY,
    RDB_RECORD_OTHER, /* the header, or an opcode; the reader has done with those about keys */
};

struct rdb_record {
    enum rdb_code code;      /* RDB_CODE_COUNT for the header */
    struct bytes operands;   /* all after the first byte: of a key, its name and its value */
    size_t length;           /* of the whole record */
    struct item_times times; /* of a key */
};

/* `input` starts where the record does. A fault is explained in `error`. */
enum rdb_record_kind rdb_read_record(struct rdb_reader *reader, struct bytes input,
                                     struct rdb_record *record, struct buffer *error);

/* False unless those are the operands of the auxiliary field that holds soft times. */
bool rdb_read_soft_times(struct bytes operands, struct item_times *times);
/* Adds `key "name": ` for a key's operands, or nothing if the name cannot be read or shown. */
void rdb_name_key(struct bytes operands, struct buffer *error);
