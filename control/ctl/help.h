/* The grammar in words, for --help and the man page. */
#pragma once

#include <stdio.h>

#include "control/ctl/grammar.h"
#include "core/base/buffer.h"

#define CTL_DESCRIPTION                                                                            \
    "Watches and steers a running mayflyd through its admin socket. The kernel's tools do not "    \
    "see the dataplane, so this stands in for ss, tcpdump and ethtool as well."

/* By exit code. */
extern const char *const help_exit_meanings[EXIT_UNREACHABLE + 1];

/* "conn kill PEER [--all]" */
void help_append_usage(struct buffer *text, const struct ctl_command *command);
/* "-s, --socket PATH" */
void help_append_label(struct buffer *text, const struct ctl_parameter *parameter, bool is_option);
void help_append_meaning(struct buffer *text, const struct ctl_parameter *parameter);

/* For a command, a noun, or with "" the whole program. */
void help_print(FILE *out, const char *name);
