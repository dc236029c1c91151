#include "tests/unit/dataplane/tcp/support.h"

#include "core/base/memory.h"
#include "core/runtime/stats/metric.h"

struct layers layers_of(uint8_t *frame, size_t length)
{
    size_t at = frame[12] == 0x81 ? 18 : 14;
    struct layers layers = {0};
    if (frame[at - 2] == 0x08 && frame[at - 1] == 0x00) {
        layers.ip = (void *)(frame + at);
        at += (size_t)(frame[at] & 15) * 4;
        if (layers.ip->protocol == IPPROTO_TCP) {
            layers.tcp = (void *)(frame + at);
            at += (size_t)(layers.tcp->words >> 4) * 4;
        }
    }
    layers.payload = frame + at;
    layers.payload_length = length - at;
    return layers;
}

static uint16_t plain_checksum(const void *start, const void *end, uint32_t sum)
{
    const uint8_t *at = start;
    for (; at + 1 < (const uint8_t *)end; at += 2)
        sum += (uint32_t)(at[0] << 8 | at[1]);
    if (at != end)
        sum += (uint32_t)at[0] << 8;
    while (sum >> 16)
        sum = (sum >> 16) + (sum & 0xffff);
    return htons((uint16_t)~sum);
}

void seal_frame(uint8_t *frame, size_t length)
{
    struct layers layers = layers_of(frame, length);
    struct ipv4_header *ip = layers.ip;
    if (!ip)
        return;
    uint8_t *body = layers.tcp ? (uint8_t *)layers.tcp : layers.payload, *end = frame + length;
    ip->length = htons((uint16_t)(end - (uint8_t *)ip));
    ip->checksum = 0;
    ip->checksum = plain_checksum(ip, body, 0);
    if (layers.tcp) {
        uint32_t source = ntohl(ip->source), destination = ntohl(ip->destination);
        layers.tcp->checksum = 0;
        layers.tcp->checksum =
            plain_checksum(body, end,
                           (source >> 16) + (source & 0xffff) + (destination >> 16) +
                               (destination & 0xffff) + IPPROTO_TCP + (uint32_t)(end - body));
    } else if (ip->protocol == IPPROTO_ICMP) {
        struct icmp_header *icmp = (void *)body;
        icmp->checksum = 0;
        icmp->checksum = plain_checksum(body, end, 0);
    }
}

void assert_frame_is_sealed(const uint8_t *frame, size_t length)
{
    static uint8_t copy[FRAME_MAX];
    memcpy(copy, frame, length);
    seal_frame(copy, length);
    assert_true(memcmp(copy, frame, length) == 0);
}

uint8_t *find_option(const struct layers *layers, uint8_t kind)
{
    for (uint8_t *at = (uint8_t *)(layers->tcp + 1); at < layers->payload;
         at += *at < 2 ? 1 : at[1])
        if (*at == kind)
            return at;
    return NULL;
}

size_t make_icmp_error(uint8_t *out, uint8_t *frame, size_t length, uint32_t router, uint8_t code,
                       uint16_t mtu)
{
    const struct ipv4_header *original = layers_of(frame, length).ip;
    assert(original);
    size_t link_length = (size_t)((const uint8_t *)original - frame), quoted = sizeof *original + 8;
    memcpy(out, frame, link_length);
    memcpy(out, frame + MAC_LENGTH, MAC_LENGTH);
    memcpy(out + MAC_LENGTH, frame, MAC_LENGTH);
    struct ipv4_header *ip = (void *)(out + link_length);
    *ip = (struct ipv4_header){.version_and_words = IPV4_PLAIN,
                               .protocol = IPPROTO_ICMP,
                               .source = htonl(router),
                               .destination = original->source};
    struct icmp_header *icmp = (void *)(ip + 1);
    *icmp = (struct icmp_header){
        .type = ICMP_TYPE_UNREACHABLE, .code = code, .next_hop_mtu = htons(mtu)};
    memcpy(icmp + 1, original, quoted);
    size_t total = link_length + sizeof *ip + sizeof *icmp + quoted;
    seal_frame(out, total);
    return total;
}

int64_t counter(const char *name)
{
    const struct metric *metric = metric_find(name);
    if (!metric)
        fail_msg("no metric is called %s", name);
    return metric_total(metric);
}

void assert_nothing_leaked(void)
{
    buffer_chain_release_cache();
    assert_int_equal(memory_used(MEMORY_BUFFERS), 0);
    assert_int_equal(counter("tcp_connections"), 0);
    assert_int_equal(counter("tcp_half_open"), 0);
    assert_int_equal(counter("tcp_time_wait"), 0);
}
