/* The daemon's place in the file system: `dir`, which is its working directory, and `pidfile`. */
#pragma once

/* Whatever umask the daemon was given, no file that it makes is open to everybody. */
void files_keep_private(void);

/* As in Redis, a pidfile that cannot be written is only a warning. */
void pidfile_write(void);
void pidfile_remove(void);
