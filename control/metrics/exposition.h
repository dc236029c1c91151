/* Prometheus's text format, and its rules for names. */
#pragma once

#include "core/base/buffer.h"

enum { FAMILY_NAME_BYTES = 128 };

/* A metric with all of its series. */
struct family {
    struct buffer *out;
    char name[FAMILY_NAME_BYTES];
    double divisor; /* from the declared unit to Prometheus's */
};

/* Writes its HELP and TYPE. `name` is as INFO has it: the prefix and a counter's _total are added,
 * and a name that ends in _ms, _us or _ns becomes one in seconds. */
struct family family_begin(struct buffer *out, const char *name, const char *type,
                           const char *help);

/* Each writes one series. `value` is in the declared unit; a label's text may be anyone's. */
void family_write(const struct family *family, double value);
void family_write_labelled(const struct family *family, const char *label, const char *text,
                           double value);
void family_write_numbered(const struct family *family, const char *label, unsigned number,
                           double value);
