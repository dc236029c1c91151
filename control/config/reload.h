/* Reloads the config file, for SIGHUP and `mayflyctl config reload`.
 *
 * The whole file is checked first. The settings that have changed in the file since it was last
 * read or rewritten are then applied together. A reload therefore does not undo a CONFIG SET, such
 * as a new password, unless that setting has also changed in the file. */
#pragma once

/* Reloads the file and logs the outcome. Call it on the main thread. */
void config_reload(void);
