/* The ACL file, and the users that the server starts with. */
#pragma once

#include "core/base/base.h"

/* Whether users are kept there, and not in the config file. */
bool acl_file_is_set(void);
