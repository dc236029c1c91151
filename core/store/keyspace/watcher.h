/* Each shard has a side table of watchers: state that concerns a key whether or not the key exists,
 * such as WATCH, blocked clients, tracking and leases. A key's watchers are kept in the order in
 * which they were added.
 *
 * A watcher is embedded in a struct of the module that uses it. Its callbacks run under the shard's
 * lock, on whichever core makes the change. They may remove that watcher but no other. */
#pragma once

#include "core/store/keyspace/change.h"
#include "core/store/keyspace/key.h"

struct watcher;

enum { WATCH_EVERY_DB = -1 };

struct watcher_kind {
    void (*changed)(struct watcher *watcher, const struct change *change);
    /* Optional. Called before the key's database is flushed, or swapped with another. `key` has the
     * current item, and `incoming` is the item that will replace it. Either item may be NULL or
     * expired. */
    void (*displaced)(struct watcher *watcher, const struct key *key, const struct item *incoming);
    /* Called some time after watcher_abandon, on the same core and with no lock held. */
    void (*release)(struct watcher *watcher);
};

struct watcher {
    const struct watcher_kind *kind; /* the caller sets `kind` and `db` */
    int db;
    bool is_abandoned;
    struct shard *shard;
    struct watched *watched; /* NULL while the watcher is not in the table */
    struct cds_list_head node;
    struct watcher *next_abandoned;
};

/* The next five functions need the lock of the key's shard. */
MUST_CHECK bool watcher_add(struct watcher *watcher, const struct key *key);
void watcher_remove(struct watcher *watcher);
struct bytes watcher_key_name(const struct watcher *watcher);
/* These functions iterate over the key's watchers of one kind, including those for WATCH_EVERY_DB.
 * They return NULL after the last. */
struct watcher *watcher_first(const struct key *key, const struct watcher_kind *kind);
struct watcher *watcher_next(const struct watcher *watcher, const struct key *key);

/* Gives up a watcher without taking the lock. The watcher must have been added, but may have been
 * removed since. It is removed as soon as its shard can be locked, and then released. A callback
 * that is already running on another core may still finish, but no new one starts. */
void watcher_abandon(struct watcher *watcher);

/* The remaining functions are internal to the keyspace. `other_db` is -1 for a flush. */
void watchers_notify(const struct change *change);
void watchers_notify_displaced(struct shard *shard, unsigned db, int other_db);
void watchers_finish_abandoning(void);
