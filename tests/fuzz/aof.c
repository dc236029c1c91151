/* Any bytes as an increment of the append-only file, and as its manifest. */
#include "core/durability/aof/manifest.h"
#include "core/durability/aof/replay.h"
#include "tests/unit/core/rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* What is accepted is written so that it reads the same. */
static void read_as_manifest(struct bytes text)
{
    struct manifest first = {0}, second = {0};
    struct buffer error = {0}, formatted = {0}, again = {0};
    if (manifest_parse(&first, text, &error)) {
        manifest_format(&first, &formatted);
        if (manifest_parse(&second, buffer_bytes(&formatted), &error)) {
            manifest_format(&second, &again);
            assert_true(bytes_equal(buffer_bytes(&formatted), buffer_bytes(&again)));
        } else {
            assert_non_null(strstr(buffer_string(&error), "too long"));
        }
    }
    manifest_free(&first);
    manifest_free(&second);
    buffer_free(&error);
    buffer_free(&formatted);
    buffer_free(&again);
}

/* Returns how much was applied, which must not depend on how the file is read. */
static uint64_t read_as_increment(struct bytes text, size_t piece_bytes, bool *has_failed)
{
    struct replay replay = {0};
    ask("FLUSHALL");
    for (size_t at = 0; at < text.length && !replay.has_failed; at += piece_bytes) {
        buffer_append(&replay.text,
                      (struct bytes){text.data + at, MIN(piece_bytes, text.length - at)});
        replay_frame(&replay);
        while (replay_step(&replay) != NEVER_NS)
            rig_turn();
    }
    replay_end(&replay);
    assert_true(replay.has_failed == (replay.failure.length > 0));
    assert_true(replay.has_failed || replay.offset + replay.text.length == text.length);
    buffer_free(&replay.text);
    buffer_free(&replay.failure);
    *has_failed |= replay.has_failed;
    return replay.offset;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static bool is_started;
    if (!is_started)
        is_started = rig_start(NULL) == 0;
    struct bytes text = {(const char *)data, size};
    read_as_manifest(text);
    bool has_failed = false;
    uint64_t at_once = read_as_increment(text, size, &has_failed);
    uint64_t in_pieces = read_as_increment(text, 1 + size % 13, &has_failed);
    assert_true(has_failed || at_once == in_pieces);
    ask("FLUSHALL"); /* LeakSanitizer cannot see what items point at */
    rig_settle();
    return 0;
}
