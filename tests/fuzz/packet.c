/* Feeds frames to a stack that has an established connection.
 *
 * The input is a run of steps. Most make a segment of that connection whose numbers lie near the
 * live ones, so that the fuzzer gets past the parser into reassembly and recovery; others are raw
 * frames, the user's calls, and the passing of time. Frames claim that the device has verified
 * their checksums. A byte's value follows from its sequence number, so what is delivered is
 * checked too, for as long as no raw frame could have brought other bytes. */
#include <stdlib.h>

#include "core/base/log.h"
#include "core/base/memory.h"
#include "dataplane/stack/stack.h"
#include "dataplane/tcp/segment.h"

enum { OUR_ADDRESS = 0x0a000001, PEER_ADDRESS = 0x0a000002, PORT = 6379, MTU = 1500 };
enum { LINK_LENGTH = sizeof(struct ethernet_header), PEER_START = -3000 };

static struct session {
    struct stack *stack;
    struct stream *stream;
    struct bytes input;
    uint64_t now_ns;
    uint32_t our_start, our_next, peer_next;
    bool starved, unchecked;
} session;

static uint32_t take(size_t length)
{
    uint32_t value = 0;
    for (; length && session.input.length; length--, session.input.length--)
        value = value << 8 | (uint8_t)*session.input.data++;
    return value;
}

static void on_data(struct stream *stream, struct bytes data)
{
    assert(stream == session.stream && data.length);
    for (size_t i = 0; i < data.length; i++, session.peer_next++)
        assert((uint8_t)data.data[i] == session.peer_next % 251 || session.unchecked);
}

static void on_event(struct stream *stream)
{
    assert(stream == session.stream);
}

static void on_closed(struct stream *stream, const char *cause)
{
    assert(stream == session.stream && cause);
    session.stream = NULL;
}

static const struct stream_handler handler = {.on_data = on_data,
                                              .on_drain = on_event,
                                              .on_end = on_event,
                                              .on_closed = on_closed,
                                              .on_connected = on_event};

static void accept_stream(void *context, struct stream *stream)
{
    (void)context;
    if (session.stream) {
        stream->ops->close(stream);
        return;
    }
    stream->handler = &handler;
    session.stream = stream;
}

static bool allocate(void *context, struct frame *frame, uint32_t length)
{
    (void)context;
    assert(length <= LINK_LENGTH + MTU);
    frame->data = session.starved ? NULL : malloc(length);
    return frame->data != NULL;
}

static void transmit(void *context, const struct frame *frame)
{
    (void)context;
    const struct tcp_header *tcp = (void *)(frame->data + LINK_LENGTH + sizeof(struct ipv4_header));
    if (frame->tcp_header_length && (tcp->flags & TCP_SYN))
        session.our_start = session.our_next = ntohl(tcp->sequence) + 1;
    free(frame->data);
}

static bool owns_flow(void *context, struct endpoint local, struct endpoint peer)
{
    (void)context;
    return (local.port ^ peer.port) & 1;
}

static void receive(const uint8_t *data, size_t length)
{
    struct frame frame = {.data = memcpy(malloc(MAX(length, 1)), data, length),
                          .length = (uint32_t)length,
                          .flags = FRAME_IP_CHECKSUM | FRAME_TCP_CHECKSUM};
    struct endpoint local, peer;
    frame_route(&frame, &local, &peer);
    stack_receive(session.stack, &frame);
    free(frame.data);
}

static void receive_packet(uint8_t protocol, const uint8_t *payload, size_t length)
{
    uint8_t frame[LINK_LENGTH + sizeof(struct ipv4_header) + 2 * MTU] = {[12] = 0x08};
    size_t total = sizeof(struct ipv4_header) + length;
    *(struct ipv4_header *)(frame + LINK_LENGTH) =
        (struct ipv4_header){.version_and_words = IPV4_PLAIN,
                             .length = htons((uint16_t)total),
                             .protocol = protocol,
                             .source = htonl(PEER_ADDRESS),
                             .destination = htonl(OUR_ADDRESS)};
    memcpy(frame + LINK_LENGTH + sizeof(struct ipv4_header), payload, length);
    receive(frame, LINK_LENGTH + total);
}

static void receive_segment(const struct segment *segment, const uint8_t *options, size_t words)
{
    uint8_t bytes[2 * MTU];
    *(struct tcp_header *)bytes =
        (struct tcp_header){.source_port = htons(PORT),
                            .destination_port = htons(PORT),
                            .sequence = htonl(segment->sequence),
                            .acknowledgment = htonl(segment->acknowledgment),
                            .words = (uint8_t)((5 + words) << 4),
                            .flags = segment->flags,
                            .window = htons(segment->window)};
    uint8_t *at = mempcpy(bytes + sizeof(struct tcp_header), options, 4 * words);
    for (uint32_t i = 0; i < segment->length; i++)
        *at++ = (uint8_t)((segment->sequence + i) % 251);
    receive_packet(IPPROTO_TCP, bytes, (size_t)(at - bytes));
}

static void step_segment(uint8_t flags, bool raw_options)
{
    struct segment segment = {.flags = flags};
    segment.sequence = session.peer_next + ((uint32_t)(int8_t)take(1) << take(1) % 14);
    session.our_next += take(1) * 50;
    segment.acknowledgment = session.our_next;
    session.our_next -= take(1) * 50;
    segment.window = (uint16_t)~take(2);
    segment.length = take(2) % MTU;
    session.unchecked |= flags & TCP_SYN;
    uint8_t options[40] = {1, 1, 5};
    size_t words = take(1) % 11;
    if (raw_options) {
        for (size_t i = 0; i < 4 * words; i++)
            options[i] = (uint8_t)take(1);
    } else {
        words = words % 10 | 1;
        options[3] = (uint8_t)(4 * words - 2);
        for (size_t i = 1; i < words; i++)
            wire_store32(options + 4 * i, session.our_next + take(1) * 50);
    }
    receive_segment(&segment, options, words);
}

static void step_raw(bool as_icmp)
{
    uint8_t bytes[256] = {0};
    size_t length = take(1);
    for (size_t i = 0; i < length; i++)
        bytes[i] = (uint8_t)take(1);
    if (!as_icmp) {
        session.unchecked = true;
        receive(bytes, length);
        return;
    }
    if (length % 2) { /* it quotes our connection */
        uint8_t *quote = bytes + sizeof(struct icmp_header);
        *(struct ipv4_header *)quote = (struct ipv4_header){.version_and_words = IPV4_PLAIN,
                                                            .protocol = IPPROTO_TCP,
                                                            .source = htonl(OUR_ADDRESS),
                                                            .destination = htonl(PEER_ADDRESS)};
        wire_store32(quote + 20, PORT << 16 | PORT);
        wire_store32(quote + 24, session.our_next);
        bytes[0] = ICMP_TYPE_UNREACHABLE;
        length = 36;
    }
    struct icmp_header *icmp = (void *)bytes;
    icmp->checksum = 0;
    icmp->checksum = checksum_field(checksum_of(bytes, length));
    receive_packet(IPPROTO_ICMP, bytes, length);
}

static void step_user(uint32_t call)
{
    static const char zeros[1 << 16];
    struct stream *stream = session.stream;
    if (!stream) {
        session.unchecked = true;
        session.stream =
            stack_connect(session.stack, (struct endpoint){PEER_ADDRESS, PORT}, &handler, NULL);
    } else if (call < 12) {
        stream->wants_drain =
            stream->ops->write(stream, (struct bytes){zeros, take(1) << call % 9});
    } else if (call < 14) {
        stream->ops->set_reading(stream, call % 2);
    } else {
        (call % 2 ? stream->ops->close : stream->ops->abort)(stream);
        session.stream = NULL;
    }
}

static void step(void)
{
    uint32_t choice = take(1), detail = choice >> 4;
    switch (choice % 16) {
    case 0:
    case 1:
        step_raw(choice % 2);
        break;
    case 2:
    case 3:
    case 4:
        step_user(detail);
        break;
    case 5:
    case 6:
        session.now_ns += 10 * NS_PER_US << (detail * 3 / 2);
        break;
    case 7:
        session.starved = detail == 0;
        memory_fail_at(detail % 4);
        break;
    case 8:
        step_segment((uint8_t)take(1), true);
        break;
    default:
        step_segment(detail ? TCP_ACK : TCP_ACK | TCP_FIN, false);
    }
    stack_flush(session.stack);
    stack_advance(session.stack, session.now_ns);
}

static void establish(uint32_t choice)
{
    uint8_t options[] = {2, 4, 0, 200, 1, 3, 3, 2, 1, 1, 4, 2, 1, 1, 8, 10, 0, 0, 0, 0, 0, 0, 0, 0};
    static const size_t option_words[] = {6, 3, 2, 0};
    options[2] = (uint8_t)(choice >> 2 & 7);
    session.peer_next = (uint32_t)PEER_START;
    receive_segment(&(struct segment){.sequence = session.peer_next - 1, .flags = TCP_SYN}, options,
                    option_words[choice % 4]);
    stack_flush(session.stack);
    stack_advance(session.stack, session.now_ns += NS_PER_MS);
    receive_segment(&(struct segment){.sequence = session.peer_next,
                                      .acknowledgment = session.our_start,
                                      .window = UINT16_MAX,
                                      .flags = TCP_ACK},
                    options, 0);
    assert(session.stream);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct stack_link link = {.context = NULL,
                                           .allocate = allocate,
                                           .transmit = transmit,
                                           .accept = accept_stream,
                                           .owns_flow = owns_flow};
    static const struct stack_config config = {.address = OUR_ADDRESS,
                                               .prefix_length = 24,
                                               .mtu = MTU,
                                               .connections_max = 4,
                                               .is_main_stack = true,
                                               .secret = "thirty-one letters of a secret."};
    int64_t bytes_before = memory_used(MEMORY_BUFFERS);
    session = (struct session){.input = {(const char *)data, size}, .now_ns = NS_PER_S};
    session.stack = stack_create(&config, &link, session.now_ns);
    if (!session.stack || !stack_listen(session.stack, PORT))
        abort();
    log_threshold = LOG_LEVEL_NOTHING;
    stack_set_keepalive(session.stack, 60);
    establish(take(1));
    while (session.input.length)
        step();
    memory_fail_at(0);
    stack_destroy(session.stack);
    buffer_chain_release_cache();
    assert(!session.stream && memory_used(MEMORY_BUFFERS) == bytes_before);
    return 0;
}
