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

struct letter {
    /* On the inbox's core, between requests, with no lock held. */
    void (*deliver)(struct letter *letter);
    void *subject;
    bool is_joinable;   /* the next one may be appended to it, if it has the same subject */
    bool is_for_expiry; /* active expiry has to wait for its readers */
    size_t length;
    char data[];
};

/* Held for moments, and never together with another inbox's. */
void inbox_lock(unsigned core);
void inbox_unlock(unsigned core);

/* These three need the lock. The first gives a letter with that heading and with `room` after its
 * data: the last one, or a new one of length 0; NULL if memory has run out. */
MUST_CHECK struct letter *inbox_begin(unsigned core, const struct letter *heading, size_t room);
void inbox_finish(unsigned core, const char *end, size_t readers);
/* Nothing more joins the last letter. */
void inbox_seal(unsigned core);

/* Takes the lock itself. False if memory has run out. */
MUST_CHECK bool inbox_post(unsigned core, const struct letter *heading, struct bytes data);

bool inbox_holds_back_publishers(unsigned core);
/* These two speak for all inboxes. GATE_SUBSCRIBER is on for all while the second is true. */
bool inboxes_hold_back_expiry(size_t waiting_bytes_max);
bool inboxes_hold_back_commands(void);

static inline struct bytes letter_bytes(const struct letter *letter)
{
    return (struct bytes){letter->data, letter->length};
}
