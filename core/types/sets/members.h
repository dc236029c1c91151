/* Scanning and sampling, which are the same for sets, sorted sets and the fields of a hash. */
#pragma once

#include "core/services/keys/scan.h"

typedef void member_visitor(struct bytes name, struct bytes value, void *context);

/* A view of a collection, for the length of a command. */
struct members {
    const void *object; /* NULL if there is no such key */
    size_t count;
    int64_t now_ms;
    bool with_values;       /* in replies */
    bool picks_quickly;     /* or else a pick may cost as much as a walk */
    bool values_are_scores; /* which RESP3 writes as doubles in a sample */
    /* As set_scan. */
    uint32_t (*scan)(const struct members *members, uint32_t cursor, member_visitor *visit,
                     void *context);
    /* Visits one member at random. There is one. */
    void (*pick)(const struct members *members, member_visitor *visit, void *context);
};

/* These write the whole reply. The first reads its options from argument 3 on. */
void members_reply_scan(struct call *call, struct members *members, uint64_t cursor);
void members_reply_one(struct call *call, const struct members *members);
/* With a negative count, members may repeat. */
void members_reply_sample(struct call *call, const struct members *members, int64_t count);

/* All of a command "key [count [OPTION]]", where the option asks for values too. `find` returns
 * false if it has replied with an error. */
void members_run_sample(struct call *call, const char *option,
                        bool (*find)(struct call *call, struct members *members, bool with_values));
