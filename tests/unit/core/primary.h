/* A mock primary for the rig's server. The test chooses every byte that it sends. */
#pragma once

#include "tests/unit/core/rig.h"

enum primary_stage {
    PRIMARY_CONNECTED,
    PRIMARY_GOT_PSYNC,
    PRIMARY_SENT_FULLRESYNC,
    PRIMARY_STREAMS
};

/* Makes the rig's server a replica of the mock primary. */
void primary_begin(void);
/* Waits for the replica to connect, and follows the protocol correctly up to that stage. */
void primary_reach(enum primary_stage stage);
/* Sends `data` in pieces of that size, and then lets the replica process it. */
void primary_send(struct bytes data, size_t piece_bytes);
void primary_disconnect(void);
/* Fails the test unless the replica reconnects and ends up with exactly the data it is then
 * sent. */
void primary_check_recovery(void);
