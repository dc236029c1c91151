/* The arguments and reply elements that the geo commands share. */
#pragma once

#include "core/engine/command/call.h"
#include "core/types/geo/geohash.h"

/* These return false if they have replied with an error. A position takes two arguments. */
MUST_CHECK bool call_geo_position(struct call *call, size_t argument,
                                  struct geo_position *position);
MUST_CHECK bool call_geo_unit(struct call *call, size_t argument, double *unit_m);

/* Returns false if there is no such member. `item` holds a sorted set, or is NULL. */
MUST_CHECK bool geo_find_member(const struct item *item, struct bytes member,
                                struct geo_position *position);

void geo_reply_position(struct reply *reply, struct geo_position position);
/* Writes the distance as a string with four decimals. */
void geo_reply_distance(struct reply *reply, double distance);
