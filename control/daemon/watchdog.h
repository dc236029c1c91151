/* The service's watchdog, which runs only if systemd asks for it (WatchdogSec=).
 *
 * The main thread regularly mails each core, and sends systemd a keep-alive. A core that delivers
 * no mail for the whole timeout gets SIGABRT, so that the crash report shows where it is stuck.
 * Scripts and loads run in slices, between which mail is delivered. If the main thread is stuck
 * itself, systemd ends the process. Both functions run on the main thread. */
#pragma once

/* Call this regularly once systemd has been told that the daemon is ready. */
void watchdog_housekeeping(void);
/* Turns the watchdog off before the cores stop, because freeing a large keyspace takes long. */
void watchdog_stop(void);
