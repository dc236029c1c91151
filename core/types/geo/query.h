/* The arguments of GEOSEARCH, GEORADIUS and their variants. */
#pragma once

#include "core/engine/command/call.h"
#include "core/types/geo/area.h"

enum geo_syntax {
    GEO_RADIUS,           /* key longitude latitude radius unit [options] */
    GEO_RADIUS_BY_MEMBER, /* key member radius unit [options] */
    GEO_SEARCH,           /* key options */
    GEO_SEARCH_STORE,     /* destination key options */
};

enum geo_order { GEO_UNSORTED, GEO_NEAREST_FIRST, GEO_FARTHEST_FIRST };

struct geo_query {
    const struct zset *zset; /* NULL if the key does not exist */
    struct geo_area area;
    double unit_m;
    enum geo_order order;
    size_t count; /* the most results that are wanted; SIZE_MAX without COUNT */
    bool takes_any, with_distance, with_hash, with_position;
    size_t destination_at; /* the argument that names the key to store in, or 0 */
    bool stores_distance;
};

/* Finds the source key and reads the arguments. Returns false if it has replied with an error. */
MUST_CHECK bool geo_query_parse(struct call *call, enum geo_syntax syntax, struct geo_query *query);
/* Call this after geo_query_parse, even if that has failed. */
void geo_query_free(struct geo_query *query);

/* Returns the argument that a GEORADIUS or GEORADIUSBYMEMBER request stores in, or 0. */
size_t geo_query_destination(size_t argc, const struct bytes *argv);
