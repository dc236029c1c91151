/* Prefetches the end of each stream that a batch of requests names, which is where XADD writes and
 * where readers mostly are. As in collection_prefetch.h, nothing that is read here is trusted. */
#include "core/store/pack/collection_prefetch.h"
#include "core/types/streams/xstream.h"

/* A stream with more than one page of nodes is left alone: few of those fit in memory, so their
 * ends are likely to be cached. */
static const void *find_page(struct collection_prefetch *guess)
{
    struct btree nodes;
    __builtin_prefetch(prefetch_beyond(guess->next, sizeof(struct xstream) - 1));
    const void *at = prefetch_beyond(guess->next, offsetof(struct xstream, nodes));
    // NOLINTNEXTLINE(clang-analyzer-core.*): it is written as part of a word
    return prefetch_peek(&nodes, at, sizeof nodes) && nodes.height == 1 ? nodes.root : NULL;
}

static const void *find_last_link(struct collection_prefetch *guess)
{
    struct btree_page page;
    return prefetch_peek(&page, guess->next, sizeof page)
               ? prefetch_beyond(guess->next,
                                 sizeof page + (page.count - 1) * sizeof(struct node_link))
               : NULL;
}

static const void *find_node(struct collection_prefetch *guess)
{
    struct node_link link;
    return prefetch_peek(&link, guess->next, sizeof link) ? link.node : NULL;
}

static const void *find_end(struct collection_prefetch *guess)
{
    union {
        struct node node;
        uint64_t first_word;
    } start = {0};
    static_assert(offsetof(struct node, size) == 0, "the size is in the first word");
    return prefetch_peek(&start, guess->next, sizeof start.first_word)
               ? prefetch_beyond(guess->next, start.node.size)
               : NULL;
}

HOT_PATH void xstream_prefetch(struct collection_prefetch *guesses, size_t count)
{
    count = prefetch_take_step(guesses, count, find_page);
    count = prefetch_take_step(guesses, count, find_last_link);
    count = prefetch_take_step(guesses, count, find_node);
    prefetch_take_step(guesses, count, find_end);
}
