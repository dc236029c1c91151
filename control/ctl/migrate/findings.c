#include "control/ctl/migrate/migration.h"

void finding_add(struct migration *migration, enum impact impact, const char *topic,
                 const char *format, ...)
{
    static const char *const names[] = {"blocker", "risk", "note"};
    struct buffer raw = {0}, plain = {0};
    va_list values;
    va_start(values, format);
    buffer_vprintf(&raw, format, values);
    va_end(values);
    buffer_append_escaped(&plain, buffer_bytes(&raw));
    migration->blocker_count += impact == IMPACT_BLOCKER;
    migration->risk_count += impact == IMPACT_RISK;
    size_t place = impact == IMPACT_BLOCKER ? migration->blocker_count - 1
                   : impact == IMPACT_RISK  ? migration->blocker_count + migration->risk_count - 1
                                            : json_array_size(migration->findings);
    json_array_insert_new(migration->findings, place,
                          json_pack("{s:s, s:s, s:s}", "impact", names[impact], "topic", topic,
                                    "finding", buffer_string(&plain)));
    buffer_free(&raw);
    buffer_free(&plain);
}
