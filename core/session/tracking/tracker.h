/* A client's tracking, from CLIENT TRACKING ON to OFF, and how invalidations reach it.
 *
 * Any core may hold a tracker and send it one. That goes through the inbox of the core of its
 * target, which is the client itself or the one that it redirects to. So it never comes within a
 * reply, and always before the reply to a request that is sent after the change was acknowledged.
 * If there is no memory for one, the client is closed: it then knows not to trust its cache. */
#pragma once

#include <pthread.h>

#include "core/engine/client/client.h"

enum tracking_option {
    TRACKS_BROADCAST = 1 << 0,
    TRACKS_OPT_IN = 1 << 1,
    TRACKS_OPT_OUT = 1 << 2,
    TRACKS_NO_LOOP = 1 << 3,
};

struct tracker {
    uint64_t refcount, client_id;
    unsigned options, core, target_core;
    pthread_mutex_t lock;           /* keeps these two in memory for other cores */
    struct client *client, *target; /* NULL once it has ended */

    /* For its own core only. */
    bool makes_exception;          /* CLIENT CACHING has just been called */
    struct cds_list_head prefixes; /* of struct prefix_use, in order of name */
    struct cds_list_head in_core;
};

/* These three run on the client's core. A new tracker targets its own client. */
MUST_CHECK struct tracker *tracker_new(struct client *client);
void tracker_redirect(struct tracker *tracker, struct client *target);
/* Releases the client's hold. */
void tracker_end(struct tracker *tracker);

void tracker_hold(struct tracker *tracker);
void tracker_release(struct tracker *tracker);
bool tracker_has_ended(const struct tracker *tracker);
/* Whether it wants to hear of that client's changes; 0 stands for the server's own. */
bool tracker_hears(const struct tracker *tracker, uint64_t writer_id);

/* From any core, at any time. */
void tracker_post_key(struct tracker *tracker, struct bytes key, bool is_for_expiry);
void tracker_kill(struct tracker *tracker);
/* From a letter's delivery. `keys` is a RESP array, or empty for all keys. */
void tracker_send(struct tracker *tracker, struct bytes keys, bool is_for_expiry);

/* From any core. */
void trackers_kill_all(void);
bool trackers_exist(void);
