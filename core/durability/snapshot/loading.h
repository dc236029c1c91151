/* The time during which the keyspace is being filled, and is not to be seen or saved. Clients get
 * the LOADING error, but for those with CLIENT_REPLAYS; nothing expires; no snapshot is cut. Any
 * thread may call these. */
#pragma once

#include "core/base/base.h"

/* False if a load is going on already, such as the one at the start: try again later. `bytes` is
 * for INFO, and 0 if it is not known. */
MUST_CHECK bool loading_begin(uint64_t bytes);
/* On a core, with all shards locked. The function libraries go too. */
void loading_empty_keyspace(void);
/* `is_new_data` says that the append-only file no longer leads to this keyspace, as after a full
 * resynchronisation. It is then written anew. */
void loading_end(bool is_new_data);

/* For a resynchronisation that has failed and left the keyspace empty. The files may hold the last
 * copy of the data, so they are not replaced until a load succeeds or the void is accepted. */
void loading_end_with_data_lost(void);
bool loading_has_lost_data(void);
void loading_accept_data_loss(void);
bool loading_is_on(void);
/* Whether it has gone on for so long that clients get the error. At first they only wait. */
bool loading_is_slow(void);

/* For INFO. */
void loading_add_progress(uint64_t bytes);
