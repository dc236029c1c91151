#include "dataplane/port/steering.h"

#include <rte_thash.h>

#include "core/base/random.h"

enum { TUPLE_WORDS = 3, BYTE_VALUES = 256, KEY_SEED = 1 };

static struct steering_plan adopted;
/* The hash is linear, so it is the XOR of the hashes of the tuple's bytes, each taken alone. */
static uint16_t byte_hashes[TUPLE_WORDS][sizeof(uint32_t)][BYTE_VALUES];

void steering_propose(struct steering_plan *plan, unsigned table_size, unsigned core_count)
{
    struct random random = {.state = KEY_SEED};
    for (size_t i = 0; i < STEERING_KEY_MAX; i++)
        plan->key[i] = (uint8_t)random_next(&random);
    plan->table_size = table_size;
    for (unsigned i = 0; i < table_size; i++)
        plan->owners[i] = (uint8_t)(i % core_count);
}

void steering_adopt(const struct steering_plan *plan)
{
    adopted = *plan;
    for (unsigned word = 0; word < TUPLE_WORDS; word++) {
        for (unsigned byte = 0; byte < sizeof(uint32_t); byte++) {
            for (uint32_t value = 0; value < BYTE_VALUES; value++) {
                uint32_t tuple[TUPLE_WORDS] = {0};
                tuple[word] = value << 8 * byte;
                byte_hashes[word][byte][value] =
                    (uint16_t)rte_softrss(tuple, TUPLE_WORDS, adopted.key);
            }
        }
    }
}

unsigned steering_owner(struct endpoint local, struct endpoint peer)
{
    /* As in a frame that arrives: the source comes first. */
    uint32_t tuple[TUPLE_WORDS] = {peer.address, local.address,
                                   (uint32_t)peer.port << 16 | local.port};
    unsigned hash = 0;
    for (unsigned word = 0; word < TUPLE_WORDS; word++)
        for (unsigned byte = 0; byte < sizeof(uint32_t); byte++)
            hash ^= byte_hashes[word][byte][tuple[word] >> 8 * byte & 0xff];
    return adopted.owners[hash & (adopted.table_size - 1)];
}
