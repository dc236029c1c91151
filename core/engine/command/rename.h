/* `rename-command`. A renamed command keeps its place in the table, since stored files and a
 * primary's stream use its own name; a gate hides that name from clients. Its new name is found
 * only after the table has failed, and is never logged. */
#pragma once

#include "core/engine/command/call.h"

/* Fixed once the server runs. */
extern size_t rename_count;

/* The command that has been given this name, or NULL. */
const struct command *rename_find(struct bytes name);
/* Logs the call's first `argc` arguments, under the command's own name. */
void rename_log(struct call *call, size_t argc);
