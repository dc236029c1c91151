/* The reply builder. It writes RESP2 or RESP3 and does not know where that goes: a stream, or a
 * script. A large string is spliced in by reference. When memory runs out or the reply outgrows
 * input_reply_max it sets `text.failed` and drops the rest, so only a loop whose length the client
 * chooses need ask reply_has_failed. All zero, with `protocol` set, is an empty reply. */
#pragma once

#include "core/base/blob.h"
#include "core/base/buffer.h"

#define REPLY_BYTES_MAX ((size_t)GIB) /* not counting spliced strings */

struct splice {
    size_t at; /* in `text` */
    struct blob *blob;
    struct bytes part;
};

struct reply {
    struct buffer text;
    struct buffer splices;
    size_t spliced_bytes;
    uint8_t protocol;   /* 2 or 3 */
    bool copies_blobs;  /* so that `text` is all of it */
    bool is_for_nobody; /* so maxmemory-clients does not bound it */
};

void reply_ok(struct reply *reply);
void reply_status(struct reply *reply, const char *status);
/* The text starts with its code, such as "ERR". Line breaks in it become spaces. */
PRINTF_LIKE(2, 3) void reply_error(struct reply *reply, const char *format, ...);
PRINTF_LIKE(2, 0) void reply_verror(struct reply *reply, const char *format, va_list values);
void reply_integer(struct reply *reply, int64_t value);
void reply_boolean(struct reply *reply, bool value);
void reply_double(struct reply *reply, double value);
void reply_null(struct reply *reply);
void reply_null_array(struct reply *reply);
void reply_bulk(struct reply *reply, struct bytes value);
void reply_string(struct reply *reply, const char *value);
void reply_bulk_integer(struct reply *reply, int64_t value);
/* `part` lies within `blob`. */
void reply_blob(struct reply *reply, struct blob *blob, struct bytes part);
/* Text for people, as INFO sends it. These two free the buffer, and fail if it has. */
void reply_verbatim(struct reply *reply, struct buffer *text);
void reply_buffer(struct reply *reply, struct buffer *value);
/* Bytes that are RESP already. */
void reply_raw(struct reply *reply, struct bytes encoded);

/* RESP2 writes them all as arrays. A map's count is of pairs. */
enum aggregate { AS_ARRAY = '*', AS_MAP = '%', AS_SET = '~', AS_PUSH = '>' };

void reply_aggregate(struct reply *reply, enum aggregate kind, size_t count);

static inline void reply_array(struct reply *reply, size_t count)
{
    reply_aggregate(reply, AS_ARRAY, count);
}

static inline void reply_map(struct reply *reply, size_t pairs)
{
    reply_aggregate(reply, AS_MAP, pairs);
}

/* A place in the reply, to come back to. */
static inline size_t reply_mark(const struct reply *reply)
{
    return reply->text.length;
}

/* For a count that is known only afterwards: makes what follows the mark an aggregate's content.
 * Later marks are no longer valid. */
void reply_aggregate_at(struct reply *reply, size_t mark, enum aggregate kind, size_t count);
/* Drops what follows the mark, and any failure. */
void reply_rollback(struct reply *reply, size_t mark);
/* Moves all of `from` to the end of `reply`. */
void reply_take(struct reply *reply, struct reply *from);

static inline bool reply_has_failed(const struct reply *reply)
{
    return reply->text.failed;
}

static inline bool reply_is_error_at(const struct reply *reply, size_t mark)
{
    return reply->text.length > mark && reply->text.data[mark] == '-';
}

static inline size_t reply_size(const struct reply *reply)
{
    return reply->text.length + reply->spliced_bytes;
}

static inline struct splice *reply_splices(const struct reply *reply, size_t *count)
{
    *count = reply->splices.length / sizeof(struct splice);
    return (void *)reply->splices.data;
}

/* Leaves it empty and usable. */
void reply_free(struct reply *reply);
