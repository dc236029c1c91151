/* The polygons of Valkey's BYPOLYGON. An edge is a straight line in longitude and latitude, so it
 * never crosses the date line. */
#pragma once

#include "core/types/geo/geohash.h"

/* Each member near the polygon is tested against every edge, so their number is limited. */
enum { GEO_VERTICES_MIN = 3, GEO_VERTICES_MAX = 4096 };

struct geo_polygon {
    struct geo_position *vertices;
    size_t count;
};

/* Returns the mean of the vertices on the sphere, from which distances are measured. */
struct geo_position geo_polygon_centre(const struct geo_polygon *polygon);
void geo_polygon_bounds(const struct geo_polygon *polygon, struct geo_position *south_west,
                        struct geo_position *north_east);
/* Applies the even-odd rule. */
bool geo_polygon_contains(const struct geo_polygon *polygon, struct geo_position position);
