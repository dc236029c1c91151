/* Leases: who is recomputing a key, and whose results may still land.
 *
 * A key that has had a lease has a record among its shard's watchers. Any change to the key but its
 * expiry or eviction ends the record, which frees the lease and voids every token at once. A token
 * names its record and the moment of its grant, so the record need not list them. Records that
 * nothing ends are dropped some minutes after their last lease: their tokens are then too old to
 * judge. Everything here needs the key's lock. */
#pragma once

#include "core/engine/command/call.h"

enum { TOKEN_LENGTH = 48 };

enum lease_kind {
    LEASE_WITH_TOKEN, /* FETCH's */
    LEASE_OF_MISS,    /* single-flight's: a debt, which any write clears */
    LEASE_OF_REFRESH, /* early-refresh's, which also lets one SET NX replace the value */
};

bool lease_is_live(const struct key *key);

/* No lease is live. `token` is NULL but for LEASE_WITH_TOKEN. False at the limit, or without
 * memory. */
MUST_CHECK bool lease_grant(struct call *call, const struct key *key, enum lease_kind kind,
                            int64_t length_ms, char *token);

/* Whether a FILL with that token may land, and if so how long ago it was given. */
bool lease_accepts(const struct key *key, struct bytes token, int64_t *age_ms);
/* False unless that is the live lease's token. */
bool lease_release(const struct key *key, struct bytes token);
bool lease_lets_replace(const struct key *key);

/* For a deletion, or a marking as stale, that has found no key to announce. */
void lease_invalidate(const struct key *key);

/* While a lease is live: has the call wait for it to end, for up to `length_ms` over all its runs.
 * False if it may not wait, or no longer. */
MUST_CHECK bool lease_wait(struct call *call, const struct key *key, int64_t length_ms);
