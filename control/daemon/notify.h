/* Reports the daemon's state to systemd, if systemd started it. */
#pragma once

/* Call this regularly once the cores are running. It reports readiness when the data has loaded,
 * and from then on runs the watchdog. */
void notify_housekeeping(void);
void notify_stopping(void);
