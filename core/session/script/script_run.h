/* A script run is an outermost call that executes Lua: EVAL, FCALL, FUNCTION LOAD, or an EXEC that
 * contains one of them.
 *
 * It executes on a fiber, with its own call and reply. Nearly every run ends within its
 * first time slice, and its handler then returns like any other. A longer run is detached: its
 * client waits, it keeps its locks, and a task gives it further slices between loop iterations. It
 * runs to its end even if the client disconnects. A core has room for a few runs, each with its
 * own fiber and Lua state, so other scripts wait only while all of those are detached. */
#pragma once

#include "core/engine/command/call.h"

enum { SCRIPT_RUNS_PER_CORE = 4 };

/* Which of the core's runs is executing, or else which one the next script will use. It indexes the
 * state that other files keep for each run. */
extern _Thread_local unsigned script_run_index;

/* Runs `body` as a script run. A command handler does nothing else but call this. `body` gets a
 * copy of the call, whose argv is valid only until the first script_run_pause, and whose `locks`
 * pointer changes at that pause. A nested call is part of its parent's run. */
void script_run_execute(struct call *call, void (*body)(struct call *call));

/* A helper for `more_locks` hooks. If the call is only resuming to collect the reply of its
 * detached run, clears call->locks and returns true. */
bool script_run_is_resuming(struct call *call);
/* The `more_locks` hook of a command whose flags already name all the locks that its run needs. */
void script_run_want_locks(struct call *call);
/* Evicts keys to get under maxmemory before a run starts. No lock may be held. The run gets
 * CALL_LACKS_ROOM if no memory can be freed, and waits while memory is still being freed. */
void script_run_make_room(struct call *call);

/* Copies the call's arguments so that they stay valid for the whole run. Call this before the run's
 * first pause. Returns false if memory runs out. */
MUST_CHECK bool script_run_keep_arguments(struct call *call);
/* Reads the clock, and returns whether the current run has used up its time slice. */
bool script_run_slice_is_over(void);
/* Suspends the run so that the core can serve other clients. Returns false if the server is
 * stopping, in which case the run must end immediately. */
MUST_CHECK bool script_run_pause(void);
/* Returns the time since the run first called script_run_slice_is_over. */
uint64_t script_run_age_ns(void);

/* Returns whether the client's detached run has ended but its reply has not been sent yet. */
bool script_run_reply_is_due(const struct client *client);

bool script_run_is_active(void);
/* Returns whether an outermost script_run_execute, called now, would postpone its request. */
bool script_run_must_wait(const struct call *call);
/* Ends all runs and discards their incomplete log records. Call this when the core detaches. */
void script_run_stop(void);

/* Makes the current run's request wait and then start over, once the run has ended. The run must
 * have had no effect, and must leave no reply. */
void script_run_restart(void);
