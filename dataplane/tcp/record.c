#include "dataplane/tcp/record.h"

#include "core/runtime/stats/metric.h"
#include "dataplane/net/siphash.h"
#include "dataplane/tcp/connection.h"

METRIC(tcp_unrecorded_connections, "dataplane", METRIC_COUNTER,
       "Connections that a restart could not reset, because /dev/shm had no room to record them.")

static uint32_t checksum_of_entry(const struct record_entry *entry, uint32_t local_address)
{
    uint64_t mac = 0;
    memcpy(&mac, entry->mac, MAC_LENGTH);
    return (uint32_t)siphash_pair((uint64_t[2]){local_address}, entry->key, mac) | 1;
}

bool record_entry_is_valid(const struct record_entry *entry, uint32_t local_address)
{
    return entry->checksum && entry->checksum == checksum_of_entry(entry, local_address);
}

int record_entry_compare(const void *left, const void *right)
{
    const struct record_entry *a = left, *b = right;
    return (a->key > b->key) - (a->key < b->key);
}

static void free_entry(struct tcp *tcp, uint32_t index)
{
    struct record_entry *entry = &tcp->interface->config.record->entries[index];
    entry->checksum = 0;
    entry->next_free = tcp->free_record_entry;
    tcp->free_record_entry = index;
}

static bool add_free_entries(struct tcp *tcp)
{
    uint32_t first = tcp->interface->config.record->grow();
    for (uint32_t left = RECORD_CHUNK_ENTRIES; first && left; left--)
        free_entry(tcp, first + left - 1);
    return first;
}

void record_add(struct connection *connection)
{
    struct tcp *tcp = connection->tcp;
    const struct stack_config *config = &tcp->interface->config;
    if (!config->record)
        return;
    if (!tcp->free_record_entry && !add_free_entries(tcp)) {
        metric_add(&tcp_unrecorded_connections, 1);
        return;
    }
    connection->record_entry = tcp->free_record_entry;
    struct record_entry *entry = &config->record->entries[connection->record_entry];
    tcp->free_record_entry = entry->next_free;
    entry->key = connection->entry.key;
    memcpy(entry->mac, connection->mac, MAC_LENGTH);
    entry->checksum = checksum_of_entry(entry, config->address);
}

void record_remove(struct connection *connection)
{
    if (connection->record_entry && connection->tcp->interface->config.record)
        free_entry(connection->tcp, connection->record_entry);
    connection->record_entry = 0;
}
