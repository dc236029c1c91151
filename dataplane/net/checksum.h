/* The Internet checksum (RFC 1071).
 *
 * A sum is kept unfolded and in host order, so header fields are added as plain numbers. That
 * spares reading back a header that has only just been stored. */
#pragma once

#include <arpa/inet.h>
#include <string.h>

#include "core/base/base.h"

static inline uint16_t checksum_fold(uint64_t sum)
{
    /* Adding a word to its own rotation leaves the end-around sum of its halves on top. */
    uint32_t half = (uint32_t)((sum + (sum << 32 | sum >> 32)) >> 32);
    return (uint16_t)((half + (half << 16 | half >> 16)) >> 16);
}

/* The sum of bytes that start at an even offset of their message. */
static inline uint16_t checksum_of(const uint8_t *data, size_t length)
{
    unsigned __int128 sum = 0, second_sum = 0;
    uint64_t words[4];
    for (; length >= sizeof words; data += sizeof words, length -= sizeof words) {
        for (size_t i = 0; i < 4; i += 2) {
            memcpy(&words[i], data + 8 * i, 8);
            memcpy(&words[i + 1], data + 8 * i + 8, 8);
            sum += words[i];
            second_sum += words[i + 1];
        }
    }
    for (; length >= 8; data += 8, length -= 8) {
        memcpy(words, data, 8);
        sum += words[0];
    }
    uint32_t four = 0;
    uint16_t two = 0, one = 0;
    if (length & 4)
        memcpy(&four, data, 4);
    if (length & 2)
        memcpy(&two, data + (length & 4), 2);
    if (length & 1)
        memcpy(&one, data + length - 1, 1);
    sum += second_sum + ((uint64_t)four + two + one);
    return ntohs(checksum_fold((uint64_t)(sum >> 64) + (uint32_t)sum + ((uint64_t)sum >> 32)));
}

static inline uint64_t checksum_pseudo_header(uint32_t source, uint32_t destination,
                                              uint8_t protocol, uint32_t length)
{
    return (uint64_t)source + destination + protocol + length;
}

/* What goes into the header, in network order. */
static inline uint16_t checksum_field(uint64_t sum)
{
    return htons((uint16_t)~checksum_fold(sum));
}

static inline bool checksum_is_right(uint64_t sum)
{
    return checksum_fold(sum) == UINT16_MAX;
}
