#include "core/store/keyspace/keymap_batch.h"

#include "core/store/keyspace/bucket.h"

void keymap_batch_prefetch(const struct keymap *table, const uint32_t *hashes, size_t count,
                           struct keymap_lookup *leads)
{
    struct directory *directory = table->directory;
    for (size_t i = 0; i < count; i++) {
        uint32_t hash = leads[i].hash = hashes[i];
        struct probe home = probe_home(directory, hash);
        leads[i].bucket = &home.buckets[home.index];
        leads[i].segment_count = &segment_of(directory, hash)->count;
        __builtin_prefetch(leads[i].bucket);
    }
}

static void lead_to(struct keymap_lookup *lead, struct bucket *bucket, unsigned slot)
{
    lead->item = bucket_item(bucket, slot);
    lead->bucket = bucket;
    lead->slot = slot;
    __builtin_prefetch(lead->item, 0, 0); /* it is about to go, and should displace nothing */
}

OUT_OF_LINE static void follow_far(const struct keymap *table, struct keymap_lookup *lead)
{
    struct probe home = probe_home(table->directory, lead->hash);
    lead->item = NULL;
    for (unsigned distance = 0; distance <= home.mask; distance++) {
        struct bucket *bucket = probe_bucket(home, distance);
        unsigned slots =
            slots_from_home(bucket, bucket_match(bucket, tag_of(lead->hash)), distance);
        if (slots && (lead->item || slots & (slots - 1))) {
            lead->item = NULL;
            return;
        }
        if (slots)
            lead_to(lead, bucket, first_slot(slots));
        if (slots && distance) /* its key will be hashed */
            __builtin_prefetch((const char *)lead->item + CACHE_LINE / 2);
        if (bucket->passed == 0)
            return;
    }
}

void keymap_batch_find(const struct keymap *table, struct keymap_lookup *leads, size_t count)
{
    for (struct keymap_lookup *lead = leads; lead < leads + count; lead++) {
        struct bucket *bucket = lead->bucket;
        unsigned slots = slots_from_home(bucket, bucket_match(bucket, tag_of(lead->hash)), 0);
        if (likely(__builtin_popcount(slots) == 1 && !bucket->passed))
            lead_to(lead, bucket, first_slot(slots));
        else
            follow_far(table, lead);
    }
}

bool keymap_lookup_is_valid(const struct keymap_lookup *lead)
{
    return lead->item && lead->bucket->tags[lead->slot];
}

size_t keymap_batch_remove(struct keymap *table, struct keymap_lookup *leads, size_t count)
{
    struct directory *directory = table->directory;
    uint32_t fewest_left = UINT32_MAX;
    for (size_t i = 0; i < count;) {
        struct keymap_lookup lead = leads[i];
        if (unlikely(!lead.bucket->tags[lead.slot])) {
            leads[i] = leads[--count];
            continue;
        }
        bucket_vacate(directory, lead.item, lead.bucket, lead.slot);
        uint32_t left = --*lead.segment_count;
        fewest_left = MIN(fewest_left, left);
        i++;
    }
    keymap_count_removed(table, count, fewest_left);
    return count;
}
