/* `mayflyctl config`. */
#include "control/ctl/grammar.h"

static const struct ctl_command commands[] = {
    {"config check", "Warn of running settings that look unwise"},
};
REGISTER_CTL_COMMANDS(commands)
