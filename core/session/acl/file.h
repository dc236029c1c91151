/* Reads and writes the ACL file, and loads the users that the server starts with. */
#pragma once

#include "core/base/buffer.h"

/* Returns whether users are stored in an ACL file instead of the config file. */
bool acl_file_is_set(void);
/* Validates the initial users before the server starts, without activating them. */
MUST_CHECK bool acl_check_first_users(struct buffer *error);
