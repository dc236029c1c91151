/* Whether a user may run a request. These only read, so any number of cores may ask at once. */
#pragma once

#include "core/session/acl/user.h"

/* Of several selectors' denials, the later kind here is the one to tell. */
enum acl_denial { DENIED_NOTHING, DENIED_COMMAND, DENIED_KEY, DENIED_LOGIN, DENIED_CHANNEL };

struct acl_verdict {
    enum acl_denial denial;
    uint32_t argument; /* the key or channel */
};

/* The command is runnable with that many arguments. */
struct acl_verdict acl_judge(const struct acl_user *user, const struct command *command,
                             size_t argc, const struct bytes *argv);
/* Whether a selector allows the request, and reading every key besides. */
bool acl_may_read_beyond_keys(const struct acl_user *user, const struct command *command,
                              size_t argc, const struct bytes *argv);
/* To subscribe to a pattern, a user needs that very pattern, or all channels. */
bool acl_may_use_channel(const struct acl_user *user, struct bytes name, bool is_pattern);
