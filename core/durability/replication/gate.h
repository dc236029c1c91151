/* GATE_REPLICATION refuses or delays commands according to the server's role. On a primary it is
 * off, unless min-replicas-to-write is set or the primary is recovering from a restart. */
#pragma once

/* Switches the gate on or off after the role or that setting has changed. Any thread may call
 * this. */
void replication_gate_update(void);
