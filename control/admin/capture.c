/* The server side of `mayflyctl capture`. Each core taps its frames, runs the client's BPF filter,
 * and copies matching frames into its own ring. If the ring is full, the core counts a drop instead
 * of waiting. The main thread merges the rings by timestamp and sends the frames in parts. The
 * client writes the file, so the daemon needs no access to it. The capture ends when the client
 * shuts down its sending side. */
#include <pcap/pcap.h>
#include <stdlib.h>

#include "control/admin/job.h"
#include "control/admin/protocol.h"
#include "control/admin/values.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/runtime/core.h"
#include "core/runtime/host.h"
#include "dataplane/loop/poller.h"
#include "dataplane/port/tap.h"

enum {
    RING_BYTES = 4 * MIB,
    PART_BYTES = MIB,
    INSTRUCTIONS_MAX = 4096,
    SNAP_BYTES_MAX = 262144,
    /* How long a frame is held back, so that earlier frames from other cores can precede it. */
    SETTLING_US = 5000,
};

/* A byte ring that one core writes and the main thread reads. The positions only increase. */
struct ring {
    CACHE_ALIGNED uint64_t written, dropped;
    bool is_tapped, has_failed;
    CACHE_ALIGNED uint64_t read;
    CACHE_ALIGNED char bytes[RING_BYTES];
};

struct capture {
    struct job job;
    struct core_job core_job;
    struct bpf_insn filter[INSTRUCTIONS_MAX];
    int64_t snap_bytes;
    bool takes_received, takes_sent, has_begun;
    struct ring *rings; /* one per core */
};

static struct capture *running;

static void ring_put(struct ring *ring, uint64_t position, const void *from, size_t length)
{
    size_t at = position % RING_BYTES, before_end = MIN(length, RING_BYTES - at);
    memcpy(ring->bytes + at, from, before_end);
    memcpy(ring->bytes, (const char *)from + before_end, length - before_end);
}

static void ring_get(const struct ring *ring, void *to, size_t length)
{
    size_t at = ring->read % RING_BYTES, before_end = MIN(length, RING_BYTES - at);
    memcpy(to, ring->bytes + at, before_end);
    memcpy((char *)to + before_end, ring->bytes, length - before_end);
}

static void on_frame(void *context, struct bytes start, uint32_t length, bool is_sent)
{
    const struct capture *capture = context;
    if (!(is_sent ? capture->takes_sent : capture->takes_received) ||
        !bpf_filter(capture->filter, (const u_char *)start.data, length, (u_int)start.length))
        return;
    struct ring *ring = &capture->rings[core_index()];
    struct captured_frame header = {.unix_us = 0,
                                    .kept_length =
                                        (uint32_t)MIN(start.length, (size_t)capture->snap_bytes),
                                    .length = length};
    uint64_t end = ring->written + sizeof header + header.kept_length;
    if (end - LOAD_ACQUIRE(ring->read) > RING_BYTES) {
        STORE_RELAXED(ring->dropped, ring->dropped + 1);
        return;
    }
    header.unix_us = host.unix_us();
    ring_put(ring, ring->written, &header, sizeof header);
    ring_put(ring, ring->written + sizeof header, start.data, header.kept_length);
    STORE_RELEASE(ring->written, end);
}

/* Opens this core's tap. The per-core job then stays pending until it is cancelled. */
static uint64_t begin_tapping(struct core_job *core_job)
{
    struct capture *capture = CONTAINER_OF(core_job, struct capture, core_job);
    struct ring *ring = &capture->rings[core_index()];
    ring->has_failed = !tap_open(poller_current()->stack, core_index(), on_frame, capture);
    STORE_RELEASE(ring->is_tapped, true);
    return NEVER_NS - 1;
}

static void end_tapping(struct core_job *core_job)
{
    (void)core_job;
    tap_close();
}

/* Returns the ring with the oldest frame and copies that frame's header, or returns NULL if all
 * rings are empty. */
static struct ring *find_oldest(const struct capture *capture, struct captured_frame *oldest)
{
    struct ring *found = NULL;
    for (struct ring *ring = capture->rings; ring < capture->rings + core_count; ring++) {
        struct captured_frame header;
        if (ring->read == LOAD_ACQUIRE(ring->written))
            continue;
        ring_get(ring, &header, sizeof header);
        if (!found || header.unix_us < oldest->unix_us) {
            found = ring;
            *oldest = header;
        }
    }
    return found;
}

static void drain(const struct capture *capture, bool is_over, struct buffer *frames)
{
    int64_t now_us = host.unix_us();
    struct captured_frame header = {0};
    for (struct ring *ring;
         frames->length < PART_BYTES && (ring = find_oldest(capture, &header));) {
        size_t size = sizeof header + header.kept_length;
        if ((!is_over && llabs(now_us - header.unix_us) < SETTLING_US) ||
            !buffer_reserve(frames, size))
            return;
        ring_get(ring, frames->data + frames->length, size);
        frames->length += size;
        STORE_RELEASE(ring->read, ring->read + size);
    }
}

static json_t *describe_drops(const struct capture *capture)
{
    uint64_t dropped = 0;
    for (unsigned core = 0; core < core_count; core++)
        dropped += LOAD_RELAXED(capture->rings[core].dropped);
    return json_pack("{s:I}", "dropped", (json_int_t)dropped);
}

/* Sends the captured frames. The first part may be empty; it tells the client that every core has
 * started capturing. */
static json_t *poll_capture(struct job *job, struct buffer *error)
{
    struct capture *capture = (struct capture *)job;
    if (job->is_asked_to_end)
        core_job_cancel(&capture->core_job);
    bool is_over = core_job_is_finished(&capture->core_job);
    for (unsigned core = 0; !capture->has_begun && !is_over && core < core_count; core++) {
        if (!LOAD_ACQUIRE(capture->rings[core].is_tapped))
            return JOB_PENDING;
        if (capture->rings[core].has_failed) {
            buffer_printf(error, "the device's receive queues cannot be tapped just now");
            return NULL;
        }
    }
    struct buffer frames = {0};
    drain(capture, is_over, &frames);
    bool has_news = frames.length || !capture->has_begun;
    bool is_sound = !frames.failed && (!has_news || job_send_raw_part(job, describe_drops(capture),
                                                                      buffer_bytes(&frames)));
    capture->has_begun = true;
    buffer_free(&frames);
    return !is_sound ? NULL : is_over && !has_news ? describe_drops(capture) : JOB_PENDING;
}

static void release(struct job *job)
{
    struct capture *capture = (struct capture *)job;
    if (running == capture)
        running = NULL;
    memory_free(MEMORY_BUFFERS, capture->rings);
}

/* Reads and validates the BPF program. libpcap accepts backward jumps, which are refused here
 * because they could make a core loop forever. */
static bool read_filter(struct capture *capture, json_t *program, struct buffer *error)
{
    size_t count = json_array_size(program);
    bool is_sound = count <= INSTRUCTIONS_MAX;
    for (size_t i = 0; is_sound && i < count; i++) {
        int code = 0, if_true = 0, if_false = 0;
        json_int_t operand = 0;
        is_sound = json_unpack(json_array_get(program, i), "[iiiI]", &code, &if_true, &if_false,
                               &operand) == 0;
        struct bpf_insn step = {(u_short)code, (u_char)if_true, (u_char)if_false,
                                (bpf_u_int32)operand};
        is_sound &= step.code != (BPF_JMP | BPF_JA) || step.k < count;
        capture->filter[i] = step;
    }
    if (is_sound && bpf_validate(capture->filter, (int)count))
        return true;
    buffer_printf(error, "that filter is too long, or loops");
    return false;
}

static json_t *handle_capture(const json_t *request, struct buffer *error)
{
    static const struct job_kind kind = {.size = sizeof(struct capture),
                                         .poll = poll_capture,
                                         .release = release,
                                         .polls_while_cores_work = true};
    if (running)
        buffer_printf(error, "another capture is running");
    struct capture *capture = !running && require_device(error) ? job_new(&kind) : NULL;
    if (!capture || !read_filter(capture, json_object_get(request, "program"), error) ||
        !request_number(request, "snap", 1, SNAP_BYTES_MAX, &capture->snap_bytes, error) ||
        !(capture->rings =
              memory_alloc_aligned(MEMORY_BUFFERS, core_count * sizeof *capture->rings)))
        return NULL;
    /* Touch every page now, so that no core takes a page fault. */
    memset(capture->rings, 0, core_count * sizeof *capture->rings);
    struct bytes direction = request_text(request, "direction", "both");
    capture->takes_received = !bytes_is(direction, "out");
    capture->takes_sent = !bytes_is(direction, "in");
    capture->core_job = (struct core_job){.step = begin_tapping, .leave = end_tapping};
    running = capture;
    log_line(LOG_LEVEL_NOTICE, "The operator is capturing packets");
    return job_start_on_cores(&capture->job, &capture->core_job);
}

static const struct admin_request requests[] = {{.name = "capture", .handle = handle_capture}};
REGISTER_ADMIN_REQUESTS(requests)
