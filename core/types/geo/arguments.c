#include "core/types/geo/arguments.h"

#include "core/types/zsets/zset.h"

bool call_geo_position(struct call *call, size_t argument, struct geo_position *position)
{
    return call_double(call, argument, &position->longitude) &&
           call_double(call, argument + 1, &position->latitude) &&
           (geo_position_is_valid(*position) ||
            call_error(call, "ERR invalid longitude,latitude pair %f,%f", position->longitude,
                       position->latitude));
}

bool call_geo_unit(struct call *call, size_t argument, double *unit_m)
{
    static const struct {
        const char *name;
        double length_m;
    } units[] = {{"m", 1}, {"km", 1000}, {"ft", 0.3048}, {"mi", 1609.34}};
    for (size_t i = 0; i < ARRAY_COUNT(units); i++) {
        if (call_option_is(call, argument, units[i].name)) {
            *unit_m = units[i].length_m;
            return true;
        }
    }
    return call_error(call, "ERR unsupported unit provided. please use M, KM, FT, MI");
}

bool geo_find_member(const struct item *item, struct bytes member, struct geo_position *position)
{
    double score;
    if (!item || !zset_score(item_object(item), member, &score))
        return false;
    *position = geo_position_at(geo_steps_of_score(score));
    return true;
}

void geo_reply_position(struct reply *reply, struct geo_position position)
{
    reply_array(reply, 2);
    reply_double(reply, position.longitude);
    reply_double(reply, position.latitude);
}

void geo_reply_distance(struct reply *reply, double distance)
{
    enum { SCALE = 10000 };
    char text[2 * INTEGER_TEXT_MAX];
    int64_t scaled = llrint(distance * SCALE);
    size_t point = format_integer(text, scaled / SCALE).length;
    /* Adding SCALE pads the decimals with zeros, and the point then replaces its leading 1. */
    size_t length = point + format_integer(text + point, SCALE + scaled % SCALE).length;
    text[point] = '.';
    reply_bulk(reply, (struct bytes){text, length});
}
