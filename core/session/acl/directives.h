/* Parses and formats the `user` lines of the config file. */
#pragma once

#include "core/session/acl/user_set.h"

bool acl_has_directives(void);
/* Adds the declared users to the set. Call this after all settings are loaded, because
 * acl-pubsub-default decides which channels a user starts with. */
MUST_CHECK bool acl_read_directives(struct acl_user_set *set, struct buffer *error);
void acl_forget_directives(void);
