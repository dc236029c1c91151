/* Runs calls: the checks, the gates, the locks, the handler, the log and the counts. */
#pragma once

#include "core/engine/command/call.h"

/* The outermost command that this thread is running, or NULL. The crash report names it. */
extern _Thread_local const struct command *running_command;

/* An outermost call. The caller sets the fields up to `flags`, with an empty lockset, and zeroes
 * the rest; `command` is command_find's answer. */
enum call_outcome call_dispatch(struct call *call);

/* A call within `parent`, whose locks cover it. Set it up with call_nested, adjust it, and run it.
 * It passes the same checks and gates, but for maxmemory. */
struct call call_nested(struct call *parent, size_t argc, const struct bytes *argv);
void call_run_nested(struct call *call);

/* Adds to call->locks all that a runnable command will need when it is nested. */
void call_want_locks(struct call *call);

/* The check of maxmemory that CMD_DENY_OOM asks for; no lock may be held. False if the call has
 * been refused or made to yield. */
MUST_CHECK bool call_make_room(struct call *call);

/* Whether quick commands are all timed, and not just a sample. */
void dispatch_time_all(bool on);

/* From the handler of a command that is always timed: adds the time for which it has run apart. */
void dispatch_add_time(uint64_t elapsed_ns);

/* Within core/engine/command. */
void call_explain_unrunnable(struct call *call);
bool call_saw_no_change(const struct call *call);
