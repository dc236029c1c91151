/* `run-as`: the account that the daemon switches to after opening the device and the listeners, and
 * before it reads stored data or serves a client. Without the setting, the account never
 * changes. */
#pragma once

#include <sys/types.h>

#include "core/base/buffer.h"

/* Looks up the account and joins its groups. Call it before any thread starts. */
MUST_CHECK bool account_prepare(struct buffer *error);

/* Calls open(2) with the account's permissions, even while the process is still root. The account
 * therefore owns a new file, and cannot redirect root with a symbolic link. Any thread may call
 * it. */
int account_open(const char *path, int flags, mode_t mode);
