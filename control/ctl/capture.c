/* `mayflyctl capture`: compiles the filter for the cores to run, and writes their frames to a pcap
 * file. */
#include <errno.h>
#include <fcntl.h>
#include <pcap/pcap.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "control/admin/protocol.h"
#include "control/ctl/client.h"
#include "control/ctl/display.h"
#include "core/base/buffer.h"
#include "core/base/number.h"

enum { US_PER_S = 1000000, RECORD_HEADER_BYTES = 16 };

struct recorder {
    struct follower follower;
    const json_t *request;
    const char *path;
    pcap_t *format;
    pcap_dumper_t *file; /* NULL until the cores have started capturing */
    int64_t bytes_max, bytes, frames, dropped;
    struct timespec start;
    const char *limit; /* the name of the limit that was reached, or NULL */
};

static bool is_standard_output(const char *path)
{
    return strcmp(path, "-") == 0;
}

/* Creates the file with mode 0600, because frames contain passwords and values. An existing file is
 * unlinked instead of truncated, because other users may have it open. */
static FILE *create(const char *path, bool replaces)
{
    struct stat old;
    if (replaces && lstat(path, &old) == 0 && S_ISREG(old.st_mode))
        unlink(path);
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return descriptor < 0 ? NULL : fdopen(descriptor, "w");
}

static enum exit_code begin(struct recorder *recorder)
{
    FILE *out = is_standard_output(recorder->path)
                    ? fdopen(dup(STDOUT_FILENO), "w")
                    : create(recorder->path, ctl_switch(recorder->request, "force"));
    if (!out || !(recorder->file = pcap_dump_fopen(recorder->format, out))) {
        display_error("cannot create %s: %s", recorder->path, strerror(errno));
        return EXIT_REFUSED;
    }
    recorder->bytes = sizeof(struct pcap_file_header);
    clock_gettime(CLOCK_MONOTONIC, &recorder->start);
    display_error("capturing; Ctrl-C ends it");
    return EXIT_DONE;
}

static void write_frames(struct recorder *recorder, struct bytes raw)
{
    struct captured_frame frame;
    for (size_t at = 0; !recorder->limit && at + sizeof frame <= raw.length;
         at += frame.kept_length) {
        memcpy(&frame, raw.data + at, sizeof frame);
        at += sizeof frame;
        if (frame.kept_length > raw.length - at)
            return;
        if (recorder->bytes + RECORD_HEADER_BYTES + frame.kept_length > recorder->bytes_max) {
            recorder->limit = "size";
            return;
        }
        struct pcap_pkthdr header = {
            {frame.unix_us / US_PER_S, frame.unix_us % US_PER_S}, frame.kept_length, frame.length};
        pcap_dump((u_char *)recorder->file, &header, (const u_char *)raw.data + at);
        recorder->bytes += RECORD_HEADER_BYTES + frame.kept_length;
        if (++recorder->frames == ctl_number(recorder->request, "count"))
            recorder->limit = "count";
    }
}

static bool is_time_up(const struct recorder *recorder)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    json_int_t seconds = ctl_number(recorder->request, "seconds");
    return seconds &&
           now.tv_sec - recorder->start.tv_sec - (now.tv_nsec < recorder->start.tv_nsec) >= seconds;
}

static enum exit_code take_part(struct follower *follower, json_t *part, struct bytes raw)
{
    struct recorder *recorder = (struct recorder *)follower;
    if (part && !recorder->file && begin(recorder) != EXIT_DONE)
        return EXIT_REFUSED;
    if (!recorder->file)
        return EXIT_DONE;
    if (part && !recorder->limit)
        recorder->dropped = ctl_number(part, "dropped");
    write_frames(recorder, raw);
    if (pcap_dump_flush(recorder->file) != 0 || ferror(pcap_dump_file(recorder->file))) {
        display_error("cannot write %s: %s", recorder->path, strerror(errno));
        return EXIT_REFUSED;
    }
    follower->wants_end = recorder->limit || is_time_up(recorder);
    if (!part && !is_standard_output(recorder->path))
        display_progress_text("%lld frames, %lld dropped", (long long)recorder->frames,
                              (long long)recorder->dropped);
    return EXIT_DONE;
}

/* Compiles the filter to a JSON array of BPF instructions. Returns NULL if it is invalid. */
static json_t *compile(pcap_t *format, const json_t *words)
{
    struct buffer text = {0};
    for (size_t i = 0; i < json_array_size(words); i++)
        buffer_printf(&text, "%s ", json_string_value(json_array_get(words, i)));
    struct bpf_program program;
    json_t *steps = NULL;
    if (pcap_compile(format, &program, buffer_string(&text), true, PCAP_NETMASK_UNKNOWN) == 0) {
        steps = json_array();
        for (const struct bpf_insn *step = program.bf_insns;
             step < program.bf_insns + program.bf_len; step++)
            json_array_append_new(
                steps, json_pack("[iiiI]", step->code, step->jt, step->jf, (json_int_t)step->k));
        pcap_freecode(&program);
    } else {
        display_error("the filter is wrong: %s; see pcap-filter(7)", pcap_geterr(format));
    }
    buffer_free(&text);
    return steps;
}

static enum exit_code record(struct recorder *recorder, json_t *request, json_t **result)
{
    json_t *program = compile(recorder->format, json_object_get(request, "filter")), *end;
    if (!program)
        return EXIT_USAGE;
    json_t *order =
        json_pack("{s:s, s:o, s:I, s:s}", "request", "capture", "program", program, "snap",
                  ctl_number(request, "snap"), "direction", ctl_text(request, "direction"));
    enum exit_code code = client_follow(order, &recorder->follower, &end);
    if (end && !recorder->limit)
        recorder->dropped = ctl_number(end, "dropped");
    json_decref(order);
    json_decref(end);
    if (!recorder->file)
        return code;
    pcap_dump_close(recorder->file);
    *result = json_pack("{s:s?, s:I, s:I, s:I, s:s}", "file", NULL, "frames",
                        (json_int_t)recorder->frames, "size_bytes", (json_int_t)recorder->bytes,
                        "dropped", (json_int_t)recorder->dropped, "ended_by",
                        code != EXIT_DONE      ? "error"
                        : recorder->limit      ? recorder->limit
                        : is_time_up(recorder) ? "seconds"
                                               : "signal");
    json_object_set_new(*result, "file", json_string(recorder->path));
    if (is_standard_output(recorder->path)) {
        display_frame(stderr, *result);
        json_decref(*result);
        *result = NULL;
    }
    return code;
}

static enum exit_code run_capture(json_t *request, json_t **result)
{
    struct recorder recorder = {.follower = {.take = take_part, .is_endless = true},
                                .request = request,
                                .path = ctl_text(request, "file")};
    if (!parse_byte_size(bytes_of(ctl_text(request, "size")), &recorder.bytes_max) ||
        recorder.bytes_max < KIB) {
        display_error("--size takes at least 1kb, such as 500mb");
        return EXIT_USAGE;
    }
    if (is_standard_output(recorder.path) && isatty(STDOUT_FILENO)) {
        display_error("a capture is no text; pipe it to 'tshark -r -', or name a file");
        return EXIT_USAGE;
    }
    if (!is_standard_output(recorder.path) && !ctl_switch(request, "force") &&
        access(recorder.path, F_OK) == 0) {
        display_error("%s exists; --force replaces it", recorder.path);
        return EXIT_REFUSED;
    }
    recorder.format = pcap_open_dead(DLT_EN10MB, (int)ctl_number(request, "snap"));
    if (!recorder.format) {
        display_error("out of memory");
        return EXIT_REFUSED;
    }
    enum exit_code code = record(&recorder, request, result);
    pcap_close(recorder.format);
    return code;
}

static const struct ctl_command commands[] = {
    {.name = "capture",
     .summary = "Record the dataplane's frames in a pcap file",
     .details = "The capture ends at the first limit reached, or at Ctrl-C. Frames that arrive "
                "faster than they can be written are left out and counted; traffic never waits. "
                "The file contains passwords and values, so only its owner can read it.",
     .arguments = {{.name = "file",
                    .value = "FILE",
                    .help = "A new file, or - for standard output",
                    .flags = CTL_PATH},
                   {.name = "filter",
                    .value = "FILTER",
                    .help = "Capture only frames that match this tcpdump filter",
                    .flags = CTL_OPTIONAL | CTL_REPEATED}},
     .options = {{.name = "count",
                  .value = "N",
                  .help = "Stop after N frames",
                  .min = 1,
                  .max = INT64_MAX,
                  .letter = 'n'},
                 {.name = "seconds",
                  .value = "S",
                  .help = "Stop after S seconds",
                  .min = 1,
                  .max = INT32_MAX},
                 {.name = "size",
                  .value = "BYTES",
                  .help = "Stop before the file exceeds this size",
                  .initial = "1gb"},
                 {.name = "snap",
                  .value = "BYTES",
                  .help = "Keep at most this many bytes of each frame",
                  .min = 14,
                  .max = 262144,
                  .initial = "262144"},
                 {.name = "direction",
                  .value = "in|out|both",
                  .help = "Capture received frames, sent frames or both",
                  .initial = "both"},
                 {.name = "force", .help = "Replace the file if it exists"}},
     .run = run_capture,
     .example = "capture slow.pcap host 192.0.2.7 -n 1000"},
};
REGISTER_CTL_COMMANDS(commands)
