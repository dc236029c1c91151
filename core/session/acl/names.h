/* The names of commands and categories in ACL rules, in lower case. */
#pragma once

#include "core/base/buffer.h"

/* Returns whether `name` is `whole` itself, or `whole|x` for a subcommand or first argument x. */
bool acl_name_is_within(struct bytes name, struct bytes whole);

/* Returns whether Redis, Valkey or one of their bundled modules has that command or @category,
 * which Mayfly implements only in part or not at all. A rule that names one is stored and has no
 * effect. Any other unknown name is an error, so that a misspelt -flushall is noticed. */
bool acl_is_absent_name(struct bytes name);
