/* The interface between the pipes (pipe.c) and the thread that moves their bytes to and from spill
 * files (spill.c). The functions on pipes and their queues need `pipes_lock`. */
#pragma once

#include <pthread.h>

#include "core/durability/snapshot/pipe.h"

extern pthread_mutex_t pipes_lock;
extern struct cds_list_head pipes;

void chunk_queue_push(struct chunk_queue *queue, struct chunk *chunk);
void chunk_queue_push_front(struct chunk_queue *queue, struct chunk *chunk);
/* Returns NULL if the queue is empty. */
struct chunk *chunk_queue_pop(struct chunk_queue *queue);

/* Applies backpressure and wakes whoever can now continue. Call this after any change to a pipe. */
void pipe_update(struct pipe *pipe);
/* Closes the pipe because of a failure, which its sink will see. */
void pipe_abort(struct pipe *pipe, const char *failure);
void pipe_release(struct pipe *pipe);

/* Wakes the spill thread if it has work on this pipe. */
void spill_wake(struct pipe *pipe);

MUST_CHECK bool spill_start(struct buffer *error);
/* Every pipe must have been closed. */
void spill_stop(void);
