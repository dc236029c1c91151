/* Filling the keyspace from the disk: at the start, and for DEBUG RELOAD and DEBUG LOADAOF. A load
 * that fails stops the server, so that nothing is ever saved over the file. */
#pragma once

/* Before the cores run: if there is anything to load, keeps the clients out. */
void load_prepare(void);
/* The storage thread's first job. */
void load_at_start(void);
