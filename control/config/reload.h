/* Reads the config file again: for SIGHUP and `mayflyctl config reload`.
 *
 * The whole file is checked first. Then the settings that have changed in the file since it was
 * last read or rewritten are changed together. So a reload does not undo a CONFIG SET, of a
 * password for one, unless the file has something new to say about that setting. */
#pragma once

/* On the main thread. The outcome goes to the log. */
void config_reload(void);
