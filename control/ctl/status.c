/* The commands about the server as a whole. */
#include "control/ctl/grammar.h"

static const struct ctl_command commands[] = {
    {"status", "Show the server, its device, and each core's work"},
    {"port reset", "Reset the NIC; connections survive"},
};
REGISTER_CTL_COMMANDS(commands)
