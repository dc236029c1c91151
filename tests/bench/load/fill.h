/* Writing many keys, on one connection. */
#pragma once

#include "tests/bench/load/client.h"

/* Puts a SET, and sends the batch once it is full. client_exchange sends the last one. */
void fill_one(struct load_client *client, int64_t key, const struct expiry *expiry);
void fill(int64_t first_key, int64_t count, struct expiry expiry);
