/* The `rename-command` setting. A renamed command keeps its place in the command table, because
 * stored files and a primary's stream use its original name; a gate hides that name from clients.
 * The new name is looked up only after the table has missed, and is never logged. */
#pragma once

#include "core/engine/command/call.h"

/* The number of renamed commands, which does not change once the server runs. */
extern size_t rename_count;

/* Returns the command that has been renamed to this name, or NULL. */
const struct command *rename_find(struct bytes name);
/* Logs the call's first `argc` arguments, under the command's original name. */
void rename_log(struct call *call, size_t argc);
