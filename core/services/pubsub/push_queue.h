/* Each core's inbox: the messages, events and invalidations that wait for its clients.
 *
 * Any core appends letters, under the inbox's lock, before it unlocks a shard or sends a reply. So
 * whatever happened earlier is read earlier, from whichever core it came. One mail has the owner
 * take all that has gathered, which makes the batches grow with the load.
 *
 * An inbox is bounded by holding back those who fill it: first active expiry, then publishers, and
 * at last every command. Beyond that, maxmemory-clients is where its memory runs out. */
#pragma once

#include "core/base/bytes.h"

struct push_message {
    /* On the inbox's core, between requests, with no lock held. */
    void (*deliver)(struct push_message *letter);
    void *subject;
    bool is_joinable;   /* the next one may be appended to it, if it has the same subject */
    bool is_for_expiry; /* active expiry has to wait for its readers */
    size_t length;
    char data[];
};

/* Held for moments, and never together with another inbox's. */
void push_queue_lock(unsigned core);
void push_queue_unlock(unsigned core);

/* These three need the lock. The first gives a letter with that heading and with `room` after its
 * data: the last one, or a new one of length 0; NULL if memory has run out. */
MUST_CHECK struct push_message *push_queue_begin(unsigned core, const struct push_message *heading,
                                                 size_t room);
void push_queue_finish(unsigned core, const char *end, size_t readers);
/* Nothing more joins the last letter. */
void push_queue_seal(unsigned core);

/* Takes the lock itself. False if memory has run out. */
MUST_CHECK bool push_queue_post(unsigned core, const struct push_message *heading,
                                struct bytes data);

bool push_queue_blocks_publishers(unsigned core);
/* The `has_room` callback of change listeners that send pushes. */
bool pushes_have_room_for_expiry(void);
/* True while any core's queue overflows. GATE_SUBSCRIBER is then on for all clients. */
bool push_queues_block_commands(void);

static inline struct bytes push_message_bytes(const struct push_message *letter)
{
    return (struct bytes){letter->data, letter->length};
}
