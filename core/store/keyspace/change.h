/* The one door for changes. Every write, expiry, eviction and flush passes through here under the
 * lock of its shard, and costs a predictable branch or two while nobody listens.
 *
 *     change_prepare    before an item changes     for snapshots
 *     change_announce   after a key has changed    for watchers and events
 *     change_log        what was done, as commands  for replicas and the append-only file
 *
 * core/store/keyspace/key.h makes the first call itself. Commands make the other two through
 * core/engine/command/call.h. */
#pragma once

#include "core/base/buffer.h"

struct client;
struct item;
struct key;
struct shard;

/* The classes of notify-keyspace-events. */
enum event_class {
    EVENT_GENERIC = 1 << 0,
    EVENT_STRING = 1 << 1,
    EVENT_LIST = 1 << 2,
    EVENT_SET = 1 << 3,
    EVENT_HASH = 1 << 4,
    EVENT_ZSET = 1 << 5,
    EVENT_EXPIRED = 1 << 6,
    EVENT_EVICTED = 1 << 7,
    EVENT_NEW = 1 << 8,
    EVENT_MISS = 1 << 9,
    EVENT_STREAM = 1 << 10,
    EVENT_MODULE = 1 << 11,
};

/* Whether an event of this class means that its key has changed. Other events reach no watcher, and
 * do not count towards a save point. */
static inline bool event_is_change(enum event_class class)
{
    return !(class & (EVENT_NEW | EVENT_MISS));
}

struct change {
    struct key *key; /* as it is now: `item` is NULL if the key is gone */
    enum event_class class;
    const char *event;     /* Redis's name for it */
    struct client *client; /* NULL for the server's own doing */
};

/* Commands in RESP that reproduce what was done under one set of locks. */
struct log_record {
    struct buffer text; /* if `failed`, the record is incomplete */
    /* With several cores: the time just before its locks go, so it follows every write that its
     * client can have seen. However coarse the clock, it is above that of each earlier record of
     * its thread or its shards. */
    uint64_t stamp;
    uint32_t command_count;
    unsigned first_db, last_db; /* a SELECT within the text leads from one to the other */
    bool is_divisible;          /* upkeep's: its commands need not be applied together */
};

/* The listeners, in the order in which they are told of a change. */
enum listener_id {
    LISTENER_SNAPSHOT,
    LISTENER_JOURNAL,
    LISTENER_SAVE,
    LISTENER_REPLICA_BACKPRESSURE,
    LISTENER_TRACKING,
    LISTENER_KEYSPACE_EVENTS,
    LISTENER_FOR_TESTS,
    LISTENER_COUNT
};
static_assert(LISTENER_COUNT <= 32, "the active listeners are the bits of one word");

/* Every callback is optional, may run on any core, and must not change the keyspace. */
struct change_listener {
    /* The item has not changed since the epoch last turned, and is about to. */
    void (*preserve)(const struct key *key);
    void (*changed)(const struct change *change);
    /* An object of that shard is as it was, at another address. */
    void (*moved)(const struct shard *shard, const void *from, const void *to);
    /* With all shards locked, after the fact. `db` is -1 for all. */
    void (*flushed)(int db, struct client *client);
    /* The same, after two databases have exchanged their keys. */
    void (*swapped)(void);
    /* Just before the locks go, so records that touch the same key come in order. */
    void (*commit)(const struct log_record *record);
    /* Just after they have gone, for work that should hold up no other core. */
    void (*committed)(void);
    /* False while it cannot keep up; active expiry then waits. */
    bool (*has_room)(void);
};

void change_register(enum listener_id id, const struct change_listener *listener);

#define CHANGE_LISTENER(id, ...)                                                                   \
    AT_LOAD(register_##id)                                                                         \
    {                                                                                              \
        static const struct change_listener listener = {__VA_ARGS__};                              \
        change_register(id, &listener);                                                            \
    }

/* Listeners start off. One that must miss nothing is switched with all shards locked. */
void change_listen(enum listener_id id, bool on);
/* Whether misses are announced, which makes them take the lock. Starts off. */
void change_announce_misses(bool on);
bool change_wants_misses(void);

/* An item whose epoch bit differs from this has yet to be saved by the running snapshot. Whoever
 * turns it, with all shards locked, must see to it that every item is prepared before it turns
 * again: change_prepare sets the bit. */
extern unsigned change_epoch;

bool change_is_prepared(const struct item *item);
void change_prepare(const struct key *key);
void change_announce(const struct change *change);
void change_note_moved(const struct shard *shard, const void *from, const void *to);
/* If not, nobody would hear of a change to that shard's keys, and it need only be counted. */
bool change_has_listeners(const struct shard *shard);
/* Counts changes that are not announced towards a save point. */
void change_count(size_t count);
void change_announce_flush(int db, struct client *client);
void change_announce_swap(void);

bool change_is_logged(void);
/* Adds a command to the record, if change_is_logged. */
void change_log(struct log_record *record, unsigned db, size_t argc, const struct bytes *argv);
/* The same, to the record of whoever holds the key's shard. */
void change_log_on(const struct key *key, size_t argc, const struct bytes *argv);
void log_record_commit(struct log_record *record);
void change_note_committed(void);

bool change_listeners_have_room(void);
