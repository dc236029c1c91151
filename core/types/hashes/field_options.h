/* Parses the arguments of the commands that take a list of FIELDS, as Redis 8 does. Each function
 * returns false if it has replied with an error. */
#pragma once

#include "core/services/keys/deadline.h"

enum field_condition {
    FIELD_ALWAYS,
    FIELD_IF_PERSISTENT, /* NX */
    FIELD_IF_TIMED,      /* XX */
    FIELD_IF_LATER,      /* GT */
    FIELD_IF_EARLIER,    /* LT */
    FIELD_IF_NONE,       /* FNX */
    FIELD_IF_ALL,        /* FXX */
};

struct field_options {
    size_t first, count; /* the fields among the arguments; in HSETEX a value follows each */
    enum field_condition condition;
    enum { KEY_IF_ANY, KEY_IF_ABSENT, KEY_IF_PRESENT } key_condition; /* HSETEX's NX and XX */
    enum { TIME_ABSENT, TIME_GIVEN, TIME_PERSIST, TIME_KEEP } time;
    int64_t deadline_ms; /* if given */
};

/* Parses `key FIELDS count field ...`, with no options. */
MUST_CHECK bool field_options_plain(struct call *call, struct field_options *options);
/* The functions below accept options both before and after the list of fields. */
MUST_CHECK bool field_options_of_expire(struct call *call, enum deadline_form form,
                                        struct field_options *options);
MUST_CHECK bool field_options_of_getex(struct call *call, struct field_options *options);
MUST_CHECK bool field_options_of_setex(struct call *call, struct field_options *options);
