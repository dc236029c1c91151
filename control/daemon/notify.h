/* What the daemon tells systemd, if that is what started it. */
#pragma once

/* Once the cores serve, and regularly from then on. The daemon is ready when its data is loaded. */
void notify_housekeeping(void);
void notify_stopping(void);
