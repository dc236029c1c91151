/* Pending values: large strings and collections that a snapshot writes in several steps.
 *
 * A pending value's name and times are written at once, so its key may expire, be removed or be
 * replaced without delay; the snapshot then keeps the object until it has written it. Only the
 * object itself must not change. A command that would change it is parked (write_gate.c).
 *
 * All these functions need the lock of the cursor's shard. */
#pragma once

#include "core/durability/snapshot/cursor.h"

/* A larger value is never written while a client waits, if the client can be parked instead. */
enum { LARGE_VALUE_BYTES = 128 * KIB };

struct pending {
    struct cds_list_head in_cursor;
    struct chunk chunk;
    struct rdb_value_cursor progress;
    enum item_type type;
    bool is_indexed;       /* false only for a string that several keys share */
    bool is_open;          /* it is the pipe's open record */
    bool is_awaited;       /* a writer is parked for it */
    size_t retained_bytes; /* its size once its key has given it up, and otherwise 0 */
    bool is_owner;         /* of several snapshots that keep the object, this one frees it */
    struct dict_node node;
    void *object; /* the node's key */
};

/* Queues an item's value. If memory has run out, the snapshot fails. */
void pending_add(struct cursor *cursor, const struct item *item, unsigned db);
/* These functions return NULL if there is no such pending value. */
struct pending *pending_first(const struct cursor *cursor);
struct pending *pending_find(const struct cursor *cursor, const void *object);

/* Writes a few microseconds' worth of the value. Returns true once nothing is left to write. */
bool pending_step(struct cursor *cursor, struct pending *pending);
/* Writes the rest of the value into memory at once. */
void pending_finish(struct cursor *cursor, struct pending *pending);
/* Gives the value priority, because a writer waits for it. */
void pending_await(struct cursor *cursor, struct pending *pending);
/* Notes that the value's key has been removed or replaced. */
void pending_retain(struct cursor *cursor, struct pending *pending, size_t bytes, bool is_owner);
void pending_move(struct cursor *cursor, struct pending *pending, void *object);
/* Removes a value, whether or not it has been written. `heir` is the same object's entry in another
 * snapshot, or NULL. */
void pending_remove(struct cursor *cursor, struct pending *pending, struct pending *heir);
