/* A job: an outermost call that runs Lua, be it EVAL, FCALL, FUNCTION LOAD or an EXEC with one.
 *
 * It runs on its core's fiber, with a call and a reply of its own. Nearly every job ends
 * within its first slice, and its handler returns as any other does. One that does not is detached:
 * its client waits, it keeps its locks, and a task gives it further slices between the turns of the
 * loop. It ends even if its client has gone. A core has one job at a time; others wait for it. */
#pragma once

#include "core/engine/command/call.h"

/* The handler's whole work. `body` gets a stand-in for the call, whose argv lasts only until the
 * first job_pause, and whose `locks` then moves. A nested call is part of its parent's job. */
void job_run(struct call *call, void (*body)(struct call *call));

/* For `more_locks`. True, having cleared call->locks, if the call only comes for the reply of its
 * detached job. */
bool job_has_the_locks(struct call *call);
/* As `more_locks`, for a command whose flags name all the locks that its job needs. */
void job_want_locks(struct call *call);
/* Makes room under maxmemory for a job that is about to start, with no lock held. The job then has
 * CALL_LACKS_ROOM if there is none, and waits if it is coming. */
void job_make_room(struct call *call);

/* Within a job that has not paused: copies the call's arguments, so that they last to its end.
 * False if memory has run out. */
MUST_CHECK bool job_keep_arguments(struct call *call);
/* Within a job; reads the clock. */
bool job_slice_is_over(void);
/* Lets the core take a turn. False if the server is stopping, and the job must end at once. */
MUST_CHECK bool job_pause(void);
/* Since the first job_slice_is_over. */
uint64_t job_age_ns(void);

/* Whether the client's detached job has ended, and its reply has yet to be sent. */
bool job_reply_is_due(const struct client *client);

bool job_is_running(void);
/* Whether an outermost job_run, called now, would put its request off. */
bool job_must_wait(void);
/* When the core detaches: ends the job, and drops its half-made log record. */
void job_stop(void);
