/* Removes the stale file that a listening Unix socket leaves when its process is killed. */
#pragma once

/* Makes sure that `path` can be bound, by removing a socket there that nobody listens on. It
 * removes nothing else. Returns NULL, or a static text that says what is in the way. */
const char *unix_path_make_free(const char *path);
