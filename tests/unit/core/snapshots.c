#include "tests/unit/core/snapshots.h"

#include <stdio.h>

#include "core/base/memory.h"
#include "core/durability/snapshot/loader.h"
#include "core/durability/snapshot/snapshot.h"

static void ignore_sink(struct snapshot_sink *sink)
{
    (void)sink;
}

bool snapshot_to_buffer(struct buffer *out, void (*between)(void))
{
    struct snapshot_sink sink = {.wake = ignore_sink};
    enum snapshot_status status;
    struct bytes data;
    snapshot_request(&sink);
    while ((status = snapshot_read(&sink, &data)) <= SNAPSHOT_WAITING) {
        if (status == SNAPSHOT_MORE) {
            uint64_t countdown = memory_fail_at(0);
            buffer_append(out, data);
            memory_fail_at(countdown);
        } else if (between && out->length) {
            between();
        }
        rig_turn();
    }
    snapshot_close(&sink);
    return status == SNAPSHOT_COMPLETE;
}

static void ignore_loader(void *context)
{
    (void)context;
}

const char *load_from_bytes(struct bytes snapshot, size_t piece_bytes)
{
    static char failure[2048];
    uint64_t countdown = memory_fail_at(0);
    ask("FLUSHALL");
    ask("FUNCTION FLUSH");
    memory_fail_at(countdown);
    loader_begin(&(struct loader_options){.keeps_expired_keys = true, .wake = ignore_loader});
    enum loader_state state;
    for (size_t at = 0; (state = loader_state()) <= LOADER_BUSY;) {
        if (state == LOADER_BUSY)
            rig_turn();
        else if (at == snapshot.length)
            loader_end_input();
        else
            at += loader_feed(
                (struct bytes){snapshot.data + at, MIN(piece_bytes, snapshot.length - at)});
    }
    (void)snprintf(failure, sizeof failure, "%s", loader_failure());
    loader_end();
    return state == LOADER_DONE ? NULL : failure;
}
