/* The daemon's place in the file system: `dir`, which is its working directory, and `pidfile`. */
#pragma once

/* As in Redis, a pidfile that cannot be written is only a warning. */
void pidfile_write(void);
void pidfile_remove(void);
