/* The ACL file, and the users that the server starts with. */
#pragma once

#include "core/base/buffer.h"

/* Whether users are kept there, and not in the config file. */
bool acl_file_is_set(void);
/* Before the start: reads them, and puts none in force. */
MUST_CHECK bool acl_check_first_users(struct buffer *error);
