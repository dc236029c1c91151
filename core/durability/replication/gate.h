/* GATE_REPLICATION: what a server's role does to commands. On a primary it is off, unless
 * min-replicas-to-write is set. */
#pragma once

/* From any thread, after the role or that setting has changed. */
void replication_gate_review(void);
