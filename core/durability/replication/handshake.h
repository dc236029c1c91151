/* What a replica says to its primary, and makes of the answers, until the data begin. */
#pragma once

#include "core/base/buffer.h"
#include "core/durability/replication/backlog.h"

struct handshake {
    unsigned replies_owed; /* before PSYNC can be sent */
    bool awaits_login;
    /* With HANDSHAKE_NEEDS_SNAPSHOT: what that will be a state of. */
    char id[REPLICATION_ID_LENGTH + 1];
    uint64_t offset;
};

enum handshake_result {
    HANDSHAKE_GOES_ON,
    HANDSHAKE_IS_REFUSED, /* the line says why */
    HANDSHAKE_CONTINUES,
    HANDSHAKE_NEEDS_SNAPSHOT,
};

/* Both add what is to be sent to `out`. */
void handshake_begin(struct handshake *handshake, struct buffer *out);
/* `line` is not empty, and has no line end. */
enum handshake_result handshake_take(struct handshake *handshake, struct bytes line,
                                     struct buffer *out);

void handshake_write_ack(struct buffer *out, uint64_t offset);
