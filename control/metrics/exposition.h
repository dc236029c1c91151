/* Prometheus's text exposition format, and its naming conventions. */
#pragma once

#include "core/base/buffer.h"

enum { FAMILY_NAME_BYTES = 128 };

/* A metric family: one metric with all of its series. */
struct family {
    struct buffer *out;
    char name[FAMILY_NAME_BYTES];
    double divisor; /* converts the declared unit to Prometheus's base unit */
};

/* Writes a family's HELP and TYPE lines. `name` is the name in INFO. It receives the mayfly_ prefix
 * and, for a counter, the _total suffix. A name that ends in _ms, _us or _ns is converted to
 * seconds. */
struct family family_begin(struct buffer *out, const char *name, const char *type,
                           const char *help);

/* Each of these writes one series. `value` is in the declared unit, and label text is escaped. */
void family_write(const struct family *family, double value);
void family_write_labelled(const struct family *family, const char *label, const char *text,
                           double value);
void family_write_numbered(const struct family *family, const char *label, unsigned number,
                           double value);
