/* The filters of CLIENT LIST and CLIENT KILL. */
#pragma once

#include "core/engine/client/client.h"
#include "core/engine/command/call.h"

/* The criteria that also have a NOT- form. */
enum client_criterion {
    BY_ID,
    BY_TYPE,
    BY_DB,
    BY_FLAGS,
    BY_CAPABILITIES,
    BY_USER,
    BY_ADDRESS,
    BY_LOCAL_ADDRESS,
    BY_IP,
    BY_NAME,
    BY_LIBRARY,
    BY_LIBRARY_VERSION,
    CLIENT_CRITERION_COUNT
};

enum { FILTER_IDS_MAX = 1024 }; /* each ID is compared with every client */

struct client_criteria {
    struct bytes texts[CLIENT_CRITERION_COUNT]; /* the arguments; NULL data if not given */
    uint32_t kind;
    int64_t db;
    size_t id_count;
    int64_t ids[FILTER_IDS_MAX];
};

/* A zeroed filter matches every client. A filter points into the call's arguments. */
struct client_filter {
    struct client_criteria wanted, unwanted;
    int64_t age_min_s, idle_min_s;
    const struct client *skipped;
};

/* Reads the call's arguments from the third on. Returns false after replying with an error. */
MUST_CHECK bool client_filter_read(struct client_filter *filter, struct call *call, bool for_list);
/* Visits the matching clients as clients_visit does, in the order of the wanted IDs if any. */
void client_filter_visit(const struct client_filter *filter,
                         void (*visit)(struct client *client, void *context), void *context);
