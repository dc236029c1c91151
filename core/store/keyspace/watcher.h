/* Each shard's side table of what concerns a key whether or not it exists: WATCH, blocked clients,
 * tracking, leases. A key's watchers are kept in the order in which they came.
 *
 * A watcher is embedded in its user's record. Its callbacks run on whichever core makes the change,
 * under the shard's lock, and may remove that watcher but no other. */
#pragma once

#include "core/store/keyspace/change.h"
#include "core/store/keyspace/key.h"

struct watcher;

enum { WATCH_EVERY_DB = -1 };

struct watcher_kind {
    void (*changed)(struct watcher *watcher, const struct change *change);
    /* Optional: the key's database is about to be flushed, or swapped with another. `key` is as it
     * stands; `incoming` is the item that takes its place. Either may be absent, or dead. */
    void (*displaced)(struct watcher *watcher, const struct key *key, const struct item *incoming);
    /* Ends watcher_abandon, later, on the same core, with no lock held. */
    void (*release)(struct watcher *watcher);
};

struct watcher {
    const struct watcher_kind *kind; /* these two are set by the user */
    int db;
    bool is_abandoned;
    struct shard *shard;
    struct watched *watched; /* NULL while it is not in the table */
    struct cds_list_head node;
    struct watcher *next_abandoned;
};

/* These need the key's lock. */
MUST_CHECK bool watcher_add(struct watcher *watcher, const struct key *key);
void watcher_remove(struct watcher *watcher);
struct bytes watcher_key_name(const struct watcher *watcher);
/* The key's watchers of one kind, in its database or in every one. NULL after the last. */
struct watcher *watcher_first(const struct key *key, const struct watcher_kind *kind);
struct watcher *watcher_next(const struct watcher *watcher, const struct key *key);

/* Needs no lock, and suits a watcher that has been added, whether or not it is still there. It is
 * removed as soon as its shard can be had, and then released. A callback that is running on
 * another core may still finish; none starts afterwards. */
void watcher_abandon(struct watcher *watcher);

/* For core/store/keyspace. `other_db` is -1 for a flush. */
void watchers_notify(const struct change *change);
void watchers_notify_displaced(struct shard *shard, unsigned db, int other_db);
void watchers_finish_abandoning(void);
