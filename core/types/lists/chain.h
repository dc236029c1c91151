/* A long list: a row of packs, none of them empty, with spare room at both ends of the row.
 *
 * Each link knows the position of its first element on an endless line, on which the list grows in
 * both directions. So a change at either end renumbers nothing, an index is found by bisection, and
 * a change in the middle renumbers only the links on its shorter side. */
#pragma once

#include "core/store/pack/pack.h"

struct link {
    struct pack *pack;
    int64_t position;
};

struct chain {
    uint32_t not_a_pack; /* 0, where a pack has its size */
    size_t count;        /* of elements */
    struct link *links;  /* within `room` */
    size_t link_count, room_count;
    struct link *room;
};

/* Whether a pack may have that size in bytes and that many elements, by list-max-listpack-size. */
bool chain_allows(size_t size, size_t count);

static inline bool chain_pack_takes(const struct pack *pack, struct bytes element)
{
    return pack->count == 0 ||
           chain_allows(pack->size + pack_entry_size(element), pack->count + 1U);
}

/* Takes over a pack that is not empty, unless it returns NULL. */
MUST_CHECK struct chain *chain_new(struct pack *pack);
MUST_CHECK struct chain *chain_copy(const struct chain *chain);
bool chain_free_step(struct chain *chain, size_t budget);
uint32_t chain_move_parts(struct chain *chain, uint32_t cursor);
/* Frees a chain of one link, and returns its pack. */
struct pack *chain_unwrap(struct chain *chain);

/* The link that holds that element, and the element's index within it. The count is at the end of
 * the last link. */
size_t chain_locate(const struct chain *chain, size_t *index);

MUST_CHECK bool chain_insert(struct chain *chain, size_t index, struct bytes element);
/* The only link of a chain that has lost everything stays, and is empty. */
void chain_remove(struct chain *chain, size_t index, size_t count);
/* After `removed` elements have been deleted from the packs of links `first` up to `end`. Those
 * packs may be empty, or NULL if not all are. */
void chain_mend(struct chain *chain, size_t first, size_t end, size_t removed);
