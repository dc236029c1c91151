/* The `dir` setting, which is the daemon's working directory, and the `pidfile` setting. */
#pragma once

/* Tightens the umask, so that the daemon creates no world-accessible or group-writable file. */
void files_keep_private(void);

/* As in Redis, a failure to write the pidfile is only a warning. */
void pidfile_write(void);
void pidfile_remove(void);
