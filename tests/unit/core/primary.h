/* A make-believe primary for the rig's server, whose every byte the test chooses. */
#pragma once

#include "tests/unit/core/rig.h"

enum primary_stage { PRIMARY_CONNECTED, PRIMARY_GREETED, PRIMARY_OWES_SNAPSHOT, PRIMARY_STREAMS };

/* Makes the server its replica. */
void primary_begin(void);
/* Waits for the replica to connect, and behaves well up to that stage. */
void primary_reach(enum primary_stage stage);
/* In pieces of that size, and lets the replica finish with them. */
void primary_send(struct bytes data, size_t piece_bytes);
void primary_hang_up(void);
/* Fails the test unless the replica connects again, and ends up with just what it is then sent. */
void primary_check_recovery(void);
