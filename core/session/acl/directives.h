/* The `user` lines of the config file. */
#pragma once

#include "core/session/acl/user_set.h"

bool acl_has_directives(void);
/* Adds their users. Only once all settings stand is it known which channels those start with. */
MUST_CHECK bool acl_read_directives(struct acl_user_set *roster, struct buffer *error);
void acl_forget_directives(void);
