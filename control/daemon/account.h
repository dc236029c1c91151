/* `run-as`: the account that the daemon becomes once the device and the listeners are open, before
 * it reads any stored data or serves any client. Without the setting, none of these does anything.
 */
#pragma once

#include <sys/types.h>

#include "core/base/buffer.h"

/* Before any thread starts: finds the account, and takes its groups. */
MUST_CHECK bool account_prepare(struct buffer *error);

/* From any thread: open(2) with the account's rights, even while the process is still root. So the
 * account owns a new file, and cannot steer root elsewhere with a link. */
int account_open(const char *path, int flags, mode_t mode);
