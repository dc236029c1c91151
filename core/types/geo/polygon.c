#include "core/types/geo/polygon.h"

struct geo_position geo_polygon_centre(const struct geo_polygon *polygon)
{
    double x = 0, y = 0, z = 0;
    for (size_t i = 0; i < polygon->count; i++) {
        double longitude = polygon->vertices[i].longitude * GEO_RADIANS_PER_DEGREE;
        double latitude = polygon->vertices[i].latitude * GEO_RADIANS_PER_DEGREE;
        x += cos(latitude) * cos(longitude);
        y += cos(latitude) * sin(longitude);
        z += sin(latitude);
    }
    return (struct geo_position){.longitude = atan2(y, x) / GEO_RADIANS_PER_DEGREE,
                                 .latitude = atan2(z, hypot(x, y)) / GEO_RADIANS_PER_DEGREE};
}

void geo_polygon_bounds(const struct geo_polygon *polygon, struct geo_position *south_west,
                        struct geo_position *north_east)
{
    *south_west = *north_east = polygon->vertices[0];
    for (size_t i = 1; i < polygon->count; i++) {
        struct geo_position vertex = polygon->vertices[i];
        south_west->longitude = fmin(south_west->longitude, vertex.longitude);
        south_west->latitude = fmin(south_west->latitude, vertex.latitude);
        north_east->longitude = fmax(north_east->longitude, vertex.longitude);
        north_east->latitude = fmax(north_east->latitude, vertex.latitude);
    }
}

/* Counts the edges that cross the position's parallel to the east of it. */
bool geo_polygon_contains(const struct geo_polygon *polygon, struct geo_position position)
{
    size_t crossings = 0;
    struct geo_position from = polygon->vertices[polygon->count - 1];
    for (size_t i = 0; i < polygon->count; from = polygon->vertices[i++]) {
        struct geo_position to = polygon->vertices[i];
        if ((from.latitude > position.latitude) == (to.latitude > position.latitude))
            continue;
        double share = (position.latitude - from.latitude) / (to.latitude - from.latitude);
        crossings += from.longitude + share * (to.longitude - from.longitude) > position.longitude;
    }
    return crossings % 2;
}
