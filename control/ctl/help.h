/* Formats the command declarations for --help and the man page. */
#pragma once

#include <stdio.h>

#include "control/ctl/grammar.h"
#include "core/base/buffer.h"

#define CTL_DESCRIPTION                                                                            \
    "Inspects and controls a running mayflyd through its admin socket. It also replaces ss, "      \
    "tcpdump and ethtool, which cannot see the dataplane."

/* The meaning of each exit status. */
extern const char *const help_exit_meanings[EXIT_UNREACHABLE + 1];

/* Appends a command's synopsis, such as "conn kill ADDRESS[:PORT]". */
void help_append_usage(struct buffer *text, const struct ctl_command *command);
/* Appends a parameter's label, such as "-s, --socket PATH". */
void help_append_label(struct buffer *text, const struct ctl_parameter *parameter, bool is_option);
void help_append_meaning(struct buffer *text, const struct ctl_parameter *parameter);

/* Prints the help for a command, for a noun, or for the whole program if `name` is "". */
void help_print(FILE *out, const char *name);
