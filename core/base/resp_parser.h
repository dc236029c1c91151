/* Parses requests, RESP or inline, in place. A declared length reserves nothing. */
#pragma once

#include "core/base/bytes.h"

enum {
    PARSE_LINE_MAX = 64 * 1024, /* of an inline request */
    PARSE_ARGS_MAX = 1 << 24,
};

/* How far an incomplete request has been checked, so that however it is split, parsing it takes
 * linear time. All zero for a new request. */
struct parse_progress {
    size_t checked;
    size_t needed; /* no point in trying again with fewer bytes */
    size_t args_left;
};

struct request {
    /* Given by the caller: */
    struct bytes *argv;
    size_t argv_room;
    char *text; /* for the unquoted words of an inline request */
    size_t text_room;
    size_t bulk_max;
    bool is_unauthenticated; /* the limits are then far lower */
    /* Set by the parser: */
    size_t argc; /* 0 for a blank line, which gets no reply */
    size_t length, text_used;
    char error[64];
};

enum parse_result {
    PARSE_DONE,
    PARSE_INCOMPLETE,
    PARSE_NEEDS_ROOM, /* complete, and wants up to `argc` arguments and `text_used` bytes of text */
    PARSE_ERROR,
};

/* `input` is not empty, and starts where the request does. */
enum parse_result parse_request(struct bytes input, struct parse_progress *progress,
                                struct request *request);
