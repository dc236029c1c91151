#include "control/ctl/migrate/scan.h"

#include "control/ctl/display.h"
#include "control/ctl/fields.h"
#include "core/base/number.h"

/* A batch this small keeps each turn of a single-threaded server short. */
#define KEYS_PER_SCAN "256"

int64_t count_keys(struct peer *peer)
{
    int64_t count = 0;
    const char *name;
    json_t *databases = peer_info(peer, "keyspace"), *value;
    json_object_foreach (databases, name, value) {
        json_t *parts = field_split(json_string_value(value));
        count += field_number(parts, "keys");
        json_decref(parts);
    }
    return count;
}

static bool scan_database(struct scan *scan, int64_t total)
{
    json_t *cursor = json_string("0");
    bool is_going;
    do {
        const redisReply *reply =
            PEER_CALL(scan->peer, "SCAN", json_string_value(cursor), "COUNT", KEYS_PER_SCAN);
        is_going = peer_accepts(scan->peer, "SCAN", reply);
        json_string_set(cursor, reply_bytes(reply_at(reply, 0)).data);
        json_t *keys = json_array();
        for (size_t i = 0; i < reply_at(reply, 1)->elements; i++) {
            struct bytes key = reply_bytes(reply_at(reply_at(reply, 1), i));
            json_array_append_new(keys, json_stringn_nocheck(key.data, key.length));
        }
        scan->key_count += (int64_t)json_array_size(keys);
        is_going = is_going && scan->visit(scan, keys);
        json_decref(keys);
        display_progress_of(scan->step, (int)(100 * MIN(scan->key_count, total) / MAX(total, 1)));
    } while (is_going && strcmp(json_string_value(cursor), "0") != 0);
    json_decref(cursor);
    return is_going && (!scan->end_database || scan->end_database(scan));
}

bool scan_all(struct scan *scan)
{
    int64_t total = count_keys(scan->peer), database;
    json_t *databases = json_incref(scan->peer->info), *value;
    const char *name;
    bool is_going = !scan->peer->is_lost;
    json_object_foreach (databases, name, value) {
        if (is_going && bytes_start_with(bytes_of(name), BYTES("db")) &&
            parse_integer(bytes_of(name + strlen("db")), &database))
            is_going = peer_select(scan->peer, database) && scan_database(scan, total);
    }
    json_decref(databases);
    return is_going;
}
