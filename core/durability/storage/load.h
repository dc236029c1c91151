/* Loads the keyspace from disk: at startup, and for DEBUG RELOAD and DEBUG LOADAOF. A failed load
 * stops the server, so that the file is never overwritten. */
#pragma once

/* Enters the loading state if there is anything to load. Call this before the cores run. */
void load_prepare(void);
/* Loads the stored data. This is the storage thread's first job. */
void load_at_start(void);
